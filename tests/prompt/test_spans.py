import json

from hypothesis import given
from hypothesis import strategies as st

from proxy.prompt.spans import with_fields

KEYS = st.sampled_from(["model", "a", 'b"', "क", ","])
VALUES = st.recursive(st.none() | st.integers() | KEYS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner))


@given(st.dictionaries(KEYS, VALUES, min_size=1), st.dictionaries(KEYS, VALUES), st.sampled_from([None, 0, 2]))
def test_fields_are_set_or_dropped_and_the_rest_stays(body, fields, indent):
    written = json.dumps(body, indent=indent).encode()
    expected = {key: value for key, value in (body | fields).items() if fields.get(key, 0) is not None}
    assert list(json.loads(with_fields(written, fields)).items()) == list(expected.items())
    assert with_fields(written, {}) == written


def test_only_the_top_level_value_changes():
    body = b'{ "x":{"model":"a"}, "model" : "a" ,"t":1.0e0,"s":"\\ud83c"}\n'
    assert with_fields(body, {"model": "b"}) == body.replace(b'"model" : "a"', b'"model" : "b"')


def test_a_body_that_is_unclear_is_refused():
    assert [with_fields(body, {"model": "b"}) for body in (b"[]", b"{", b'{"model":1,"model":1}')] == [None] * 3
