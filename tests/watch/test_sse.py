import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.watch.sse import MAX_EVENT, Framer
from tests.support.streams import pieces


def frame(*reads):
    framer = Framer()
    return [event for read in reads for event in framer.feed(read)]


@pytest.mark.parametrize("size", [1, 2, 3, 1000])
@pytest.mark.parametrize(
    ("stream", "events"),
    [
        (b"data: a\n\ndata: b\n\n", [(b"", b"a"), (b"", b"b")]),
        (b"data:a\r\n\r\ndata:  b\r\r", [(b"", b"a"), (b"", b" b")]),
        (b"\xef\xbb\xbfdata: a\n\n", [(b"", b"a")]),
        (b"data: a\ndata\ndata: b\n\n", [(b"", b"a\n\nb")]),
        (b": ping\n\n:\n\nid: 1\nretry: 5\n\n", []),
        (b"event: error\n: ping\ndata: a\n\ndata: b\n\n", [(b"error", b"a"), (b"", b"b")]),
        (b"event: lost\n\ndata: a\n\n", [(b"", b"a")]),
        (b"data:\n\n", [(b"", b"")]),
        (b"data: a\xe2\x80\xa8b\x0b\x0c\x1c\x85\n\n", [(b"", b"a\xe2\x80\xa8b\x0b\x0c\x1c\x85")]),
        (b"data: unfinished\n", []),
    ],
)
def test_frames_what_the_standard_allows(stream, events, size):
    assert frame(*pieces(stream, size)) == events


def by_the_standard(stream):
    events, name, data = [], b"", []
    for line in re.split(rb"\r\n|\r|\n", stream.removeprefix(b"\xef\xbb\xbf"))[:-1]:
        field, _, value = line.partition(b":")
        if not line:
            events += [(name, b"\n".join(data))] if data else []
            name, data = b"", []
        elif field == b"event":
            name = value.removeprefix(b" ")[:64]
        elif field == b"data":
            data.append(value.removeprefix(b" "))
    return events


WORDS = [b"data: a\n\n", b"data: ", b"data", b"event: e", b":", b"\n", b"\r", b"\r\n", b"\n\n", b" ", b"\xef\xbb\xbf"]


@given(st.lists(st.lists(st.sampled_from(WORDS) | st.binary(max_size=3), max_size=4).map(b"".join)))
def test_any_bytes_in_any_reads_frame_as_the_standard_says(reads):
    assert frame(*reads) == by_the_standard(b"".join(reads))


@pytest.mark.parametrize("filler", [b"x" * 65536, b"\ndata:" * 10000])
def test_an_event_past_the_limit_is_skipped_and_the_next_is_seen(filler):
    reads = [b"data: ", *[filler] * (2 * MAX_EVENT // 65536), b"\n\ndata: next\n\n"]
    assert frame(*reads) == [(b"", None), (b"", b"next")]
