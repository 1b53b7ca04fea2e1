import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.formats import FORMATS
from proxy.prompt.audit import script_of
from proxy.turns.auditor import Auditor
from tests.support.outside import shared
from tests.support.records import facts
from tests.support.streams import HINDI, TELUGU, assistant, calls_tool, chat, tool_result, user

SYSTEM = {"role": "system", "content": "Be brief."}
A, B = ({"type": "function", "function": {"name": name}} for name in "ab")


def audited(*bodies, **fields):
    auditor = Auditor()
    for number, body in enumerate(bodies):
        latest = auditor.record(facts(body, number, **{"call_id": "c", "prompt_tokens": 9} | fields))
    return latest


def test_a_clean_conversation_has_no_findings_and_its_parts_are_sized():
    opening = [SYSTEM, user("कल")]
    follow_up = [*opening, calls_tool() | {"content": "Wait."}, tool_result('{"a": 1}')]
    latest = audited(chat(*opening, tools=[A]), chat(*follow_up, tools=[A]))
    assert (latest.findings, latest.script, latest.tools) == ((), "Devanagari", {"a": 43})
    assert (latest.system_bytes, latest.tool_schema_bytes, latest.history_bytes, latest.tool_result_bytes) == (
        9,
        43,
        13,
        8,
    )


@pytest.mark.parametrize(
    ("messages", "found"),
    [
        ([calls_tool(), user("Hello?")], ("unanswered_tool_call",)),
        ([calls_tool(), user("Hello?"), tool_result("x")], ("late_tool_result",)),
        ([calls_tool(), tool_result("running"), user('{"result": 1}')], ("late_tool_result",)),
        ([calls_tool("1"), calls_tool("2"), tool_result("x", "2"), tool_result("x", "1")], ()),
        ([user('{"transcript": "Hi"}')], ()),
        ([calls_tool(), tool_result("x"), user("[laughs] yes")], ()),
    ],
)
def test_tool_faults(messages, found):
    assert audited(chat(user("Hi"), *messages)).findings == found


@pytest.mark.parametrize(
    ("fields", "found"),
    [
        ({"reasoning_tokens": 64}, ("reasoning_delay",)),
        ({"first_reasoning_ms": 100}, ("reasoning_delay",)),
        ({"first_reasoning_ms": 295}, ()),
        ({"first_content_ms": None, "first_tool_call_ms": 300}, ("silent_tool_call",)),
        ({"first_tool_call_ms": 400}, ()),
        ({"connect_ms": 160}, ("cold_connection",)),
        ({"connect_ms": 0.4}, ()),
        ({"prompt_tokens": None}, ("no_usage",)),
        ({"prompt_tokens": None, "outcome": "cancelled"}, ()),
    ],
)
def test_findings_about_the_reply(fields, found):
    assert audited(chat(), **fields).findings == found


HISTORY = [user("Hi"), assistant("Hello."), user("When?")]
MORE = [assistant("At ten."), user("Good")]


@pytest.mark.parametrize(
    ("later", "changed"),
    [
        (chat(SYSTEM, *HISTORY, *MORE, tools=[A, B]), None),
        (chat(SYSTEM, *HISTORY[:2], user("When, today?"), tools=[A, B]), None),
        (chat(SYSTEM, *HISTORY, *MORE, tools=[B, A]), "tool_order"),
        (chat(SYSTEM, *HISTORY, *MORE, tools=[A]), "tools"),
        (chat(SYSTEM | {"content": "It is 10:01."}, *HISTORY, *MORE, tools=[A, B]), "system"),
        (chat(SYSTEM, *HISTORY[2:], *MORE, tools=[A, B]), "history"),
    ],
)
def test_a_broken_prefix_says_which_part_changed(later, changed):
    clock_last = {"role": "system", "content": "It is 10:00."}
    latest = audited(chat(SYSTEM, *HISTORY, clock_last, tools=[A, B]), later)
    assert (latest.prefix_change, latest.findings) == (changed, ("cache_prefix_broken",) if changed else ())


@pytest.mark.parametrize(
    ("words", "script"),
    [
        (HINDI + " OK", "Devanagari"),
        (TELUGU, "Telugu"),
        ("Kal milega?", "Latin"),
        ("café", "Latin"),
        ("你好", "Han"),
        ("42 🙏", None),
    ],
)
def test_script(words, script):
    assert script_of(words) == script


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("livekit-1.8-arguments-escaped", {"escaped_text"}),
        ("pipecat-1.12-late-result-escaped", {"escaped_text", "late_tool_result"}),
        ("pipecat-1.12-tool-result", set()),
        ("pipecat-1.15-late-result", {"late_tool_result"}),
    ],
)
async def test_recorded_requests_get_the_right_findings(rig, provider, name, found):
    provider.always()
    await rig.ask(shared(f"requests/{name}.json"))
    latest = await rig.record()
    assert (set(latest.findings) - {"cold_connection"}, latest.script) == (found, "Devanagari")
    assert await rig.metric("findings_total", finding="late_tool_result") == ("late_tool_result" in found)


KEYS = st.sampled_from("role type content text tool_calls function name arguments input output call_id id".split())
WORDS = st.sampled_from("user assistant tool system tool_use tool_result function_call function_call_output".split())
SHAPES = st.recursive(
    st.none() | st.integers() | WORDS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=12
)


@pytest.mark.slow
@given(st.lists(st.dictionaries(KEYS, SHAPES | WORDS)), SHAPES)
def test_no_shape_of_request_breaks_the_audit(messages, other):
    body = {"messages": messages, "input": messages, "tools": other, "system": other, "conversation": other}
    for api in (name for name, each in FORMATS.items() if each.conversation):
        assert audited(body, body, call_id=None, api=api).call_id
