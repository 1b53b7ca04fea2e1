from contextlib import suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.config.file import load, parse
from proxy.config.settings import Config, Upstream
from proxy.problems import BadInput
from tests.support.outside import ROOT

BASE = "upstreams:\n  a:\n    base_url: http://127.0.0.1:1/v1\n"


def error_of(text):
    with pytest.raises(BadInput) as raised:
        parse(text if isinstance(text, bytes) else text.encode(), "c.yaml")
    return str(raised.value)


def test_the_shipped_config_shows_every_setting_at_its_default():
    config = load(ROOT / "config.yaml")
    assert config == Config(config.upstreams)
    for field in msgspec.structs.fields(Config) + msgspec.structs.fields(Upstream):
        assert f"{field.name}:" in (ROOT / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "budgte: 1s", "c.yaml:4: budgte: unknown key; did you mean budget?"),
        (BASE + "timeouts:\n  conect: 1s", "c.yaml:5: timeouts.conect: unknown key; did you mean connect?"),
        (BASE + "budget: 1s\nbudget: 2s", "c.yaml:5: budget: duplicate key, already set on line 4"),
        (BASE + "budget: 700", "c.yaml:4: budget: '700' is not a duration: write a number with a unit"),
        (BASE + "budget: 0s", "c.yaml:4: budget: must be longer than zero"),
        (BASE + "    api_key: ${NOT_SET_HERE}", "c.yaml:4: upstreams.a.api_key: the environment variable NOT_SET_HERE"),
        (BASE + "    api_key: sk-secret", "c.yaml:4: upstreams.a.api_key: without client_keys"),
        (BASE + "client_keys: sk-secret", "c.yaml:4: client_keys: must be a list"),
        (BASE + "client_keys: [sk-secret x]", "c.yaml:4: client_keys: must be a key"),
        (BASE + 'client_keys: ["sk-secret', "c.yaml:4: not valid YAML"),
        (BASE + "listen: 8080", "c.yaml:4: listen: '8080' is not an address"),
        (BASE + "buckets: [2s, 1s]", "c.yaml:4: buckets: must be 1 to 100 durations, in rising order"),
        (BASE + "    backup: {upstream: b}", "c.yaml:4: upstreams.a.backup.upstream: is not an upstream"),
        (BASE.replace("/v1", "/v1/chat/completions/"), "c.yaml:3: upstreams.a.base_url: ends in /chat/completions"),
        (BASE.replace("//", "//me:sk-secret@"), "c.yaml:3: upstreams.a.base_url: must not hold a user"),
        (BASE.replace("http://", ""), "c.yaml:3: upstreams.a.base_url: must be a URL"),
        (BASE.replace(" a:", " metrics:"), "c.yaml:2: upstreams.metrics: is one of the proxy's own paths"),
        ("upstreams:\n  a:\n", "c.yaml:2: upstreams.a.base_url: is missing"),
        ("", "c.yaml:1: upstreams: name at least one"),
        (BASE.encode() + b"# caf\xe9", "c.yaml:4: not UTF-8"),
        ("a: " + "[" * 5000, "c.yaml: nested too deeply"),
        ("#" * 300_000, "c.yaml: larger than 256 KiB"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_an_error_names_the_line_key_and_cure_but_no_key(text, message):
    assert error_of(text).startswith(message)
    assert "sk-secret" not in error_of(text)


def test_aliases_cannot_make_a_file_endless():
    layers = "".join(f"        k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 9}]\n" for n in range(12))
    assert "use fewer aliases" in error_of(BASE + "    backup:\n      set:\n        k0: &k0 x\n" + layers)


@pytest.mark.parametrize(
    "saved",
    [
        BASE.replace("\n", "\r\n").encode("utf-8-sig"),
        BASE.encode("utf-16"),
        ("\n\n---\n" + BASE.replace("\n", " \t\n\n")).encode(),
        BASE.replace("  ", "\xa0\xa0").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved):
    assert parse(saved, "c.yaml") == parse(BASE.encode(), "c.yaml")


def test_variables_units_and_merges(monkeypatch):
    monkeypatch.setenv("KEY", "k#1:${X}\n")
    text = (
        BASE.replace("a:", "a: &a")
        + "  b: {<<: *a, budget: 1.5 s}\nclient_keys:\n- ${KEY}\nlimits: {request_bytes: 2MiB}"
    )
    config = parse(text.encode(), "c.yaml")
    assert (config.client_keys, config.limits.request_bytes) == (("k#1:${X}",), 2 * 2**20)
    assert (config.budget_for("a"), config.budget_for("b")) == (0.7, 1.5)
    assert str(config.admin_address) == "127.0.0.1:9464"


WORDS = [
    "budget",
    "timeouts",
    "    backup",
    "set",
    "buckets",
    "records",
    ": ",
    "\n",
    "  ",
    "- ",
    "[",
    "]",
    "{",
    "}",
    "&a ",
]
WORDS += ["*a", "<<", "!!int ", "!!bool ", "1s", "~", "? ", '"\\U99999999"', "${"]


@settings(max_examples=500)
@given(st.binary() | st.lists(st.sampled_from(WORDS) | st.text(max_size=2)).map(lambda w: (BASE + "".join(w)).encode()))
def test_any_file_gives_a_config_or_a_config_error(data):
    with suppress(BadInput):
        assert parse(data, "c.yaml").upstreams


def test_probe_and_replay_need_no_variable_that_only_serving_does():
    text = "upstreams: {a: {base_url: 'http://a'}}\nclient_keys: ['${NOT_SET}']\nhistory: {url: '${NOT_SET}'}"
    assert [*parse(text.encode(), "c.yaml", serving=False).upstreams] == ["a"]
