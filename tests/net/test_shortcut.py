"""However a stream is cut into chunks and reads, the agent gets the same bytes."""

import asyncio
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.net.reply import ReplyWriter
from proxy.net.shortcut import payload_of
from tests.support.streams import DONE, STOP, text, usage

# Events that look like the framing round them.
TRICKY = [b": x\r\n\r\n", b"5\r\n:abc\n\r\n", b"0\r\n\r\n", b"\n", b"\r\n", b"1\r\n\n\r\n", text("Hi")]


def chunked(*payloads):
    return b"".join(b"%x\r\n%s\r\n" % (len(payload), payload) for payload in payloads)


@given(st.lists(st.binary(min_size=1) | st.sampled_from(TRICKY), min_size=1), st.data())
def test_only_whole_chunks_have_a_payload(payloads, data):
    framed = chunked(*payloads)
    cut = data.draw(st.integers(0, len(framed)))
    whole = {len(chunked(*payloads[:n])): b"".join(payloads[:n]) for n in range(1, len(payloads) + 1)}
    assert payload_of(framed[:cut]) == whole.get(cut)
    assert payload_of(framed + b"0\r\n\r\n") is None


@pytest.mark.parametrize("seed", range(5))
async def test_reads_that_look_like_chunks_inside_a_chunk_are_not_taken_for_them(rig, provider, monkeypatch, seed):
    taken, write_chunks = [], ReplyWriter.write_chunks
    monkeypatch.setattr(ReplyWriter, "write_chunks", lambda *arguments: taken.append(1) or write_chunks(*arguments))
    draw, asked, sent = random.Random(seed), rig.send(), b""
    seen = await provider.next()
    seen.start()
    response = await asked
    for _ in range(60):
        pieces = draw.choices(TRICKY, k=draw.randint(1, 3))
        payload = b"".join(pieces)
        apart = [b"%x\r\n" % len(payload), *pieces, b"\r\n"]
        for read in draw.choice(
            [[chunked(payload)], [chunked(*pieces)], apart, [b"".join(apart[:-2]), b"".join(apart[-2:])]]
        ):
            seen.raw(read)
            await asyncio.sleep(0.001)  # so that they are likely to be read apart
        sent += payload
    seen.end(ending := b"\n\n" + text("Hi") + STOP + usage() + DONE)
    assert await response.read() == sent + ending
    assert ((await rig.record()).prompt_tokens, bool(taken)) == (20, True)
