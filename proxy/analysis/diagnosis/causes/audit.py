"""What the audit finds in single requests, and is no delay."""

from proxy.analysis.cells import listed
from proxy.analysis.diagnosis.audited import Audited
from proxy.analysis.diagnosis.cause import Cause, CauseKind
from proxy.model.enums import FindingCode


def _escapes(found: Audited) -> str:
    places = {place.replace("_", " "): count for place, count in found.kinds.items()}
    state = f"firstword left {found.escapes_left:,} unrepaired" if found.escapes_left else "firstword repaired them all"
    return f"Letters were sent as codes, such as \\u0928 for न, in: {listed(places, 'letter')}. {state}."


def _kinds(found: Audited) -> str:
    return f"What was seen: {listed(found.kinds, 'time')}." if found.kinds else ""


CAUSES = [
    Cause(
        FindingCode.ESCAPED_TEXT,
        "Escaped text in prompts",
        "Use json.dumps(..., ensure_ascii=False) in tools, and leave repair on.",
        CauseKind.MEANING,
        audited=_escapes,
    ),
    Cause(
        FindingCode.LATE_TOOL_RESULT,
        "Tool results that arrive late",
        "Return the result in the tool's own reply: models may miss one that comes as a separate message. "
        "To test your model, run firstword probe {model} --tools.",
        CauseKind.MEANING,
        audited=_kinds,
    ),
    Cause(
        FindingCode.UNANSWERED_TOOL_CALL,
        "Tool calls with no result",
        "When a tool is interrupted, add a result that says so, or drop the call from the history.",
        CauseKind.MEANING,
        audited=_kinds,
    ),
    Cause(
        FindingCode.LEAKED_MARKUP,
        "Reasoning or a tool call sent as text, which the agent may say aloud",
        "Turn reasoning off, or have the server parse it: --reasoning-parser and --tool-call-parser on vLLM, "
        "reasoning_format on Groq.",
        CauseKind.MEANING,
        audited=_kinds,
    ),
    Cause(
        FindingCode.NO_USAGE,
        "No token counts",
        'Send stream_options: {{"include_usage": true}}, so that prompt size and cache hits can be seen.',
        CauseKind.MEASURING,
        audited=_kinds,
    ),
    Cause(
        FindingCode.UNKNOWN_FINISH,
        "Replies ended for a reason that firstword does not know",
        "These were not counted as failures. Look the finish reason up in the provider's docs.",
        CauseKind.MEASURING,
        audited=_kinds,
    ),
]
