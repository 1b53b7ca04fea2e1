"""What the figures leave out. A figure must never be shown without those caveats that would make it flatter."""

from collections import Counter

from proxy.analysis.cells import FAILURE_WORDS, listed, plural, whole_percent
from proxy.analysis.summary import Summary
from proxy.analysis.tally import Unmatched
from proxy.model.enums import Basis
from proxy.report.turn_tables import WHY_NOT_KNOWN

_UNMATCHED = {
    Unmatched.UNKNOWN_CALL: (
        "Timings that are not counted, because no request has their call id: {:,}. "
        "Send the same id in x-firstword-call-id."
    ),
    Unmatched.SILENT: (
        "Times that a caller made a sound and then heard nothing, with no request to the model: {:,}. "
        "They are not counted. Each was either noise, or speech that was not transcribed."
    ),
}


def short_caveats(summary: Summary) -> list[str]:
    """Only the failures, and what would make a figure flatter. They name no call, and give no advice."""
    notes = []
    overall, unmatched = summary.overall, summary.unmatched_timings
    if overall.failures and overall.failure_share:
        ((commonest, _),) = Counter(overall.failures).most_common(1)
        reason = f"{'Reason' if len(overall.failures) == 1 else 'Most often'}: {FAILURE_WORDS[commonest]}"
        failed, share = sum(overall.failures.values()), whole_percent(overall.failure_share.value)
        notes.append(f"{failed:,} of {plural(overall.requests, 'request')} to the model failed ({share}). {reason}.")
    if not_known := Counter(summary.turns.not_known):
        ((reason, _),) = not_known.most_common(1)
        because = "because" if len(not_known) == 1 else "most often because"
        notes.append(f"The figures leave out {plural(not_known.total(), 'turn')}, {because} {WHY_NOT_KNOWN[reason]}.")
    if summary.turns.side_requests and not summary.turns.count:
        notes.append(
            f"Not counted: {plural(summary.turns.side_requests, 'background request')}, which no caller heard."
        )
    if silent := unmatched.get(Unmatched.SILENT):
        notes.append(f"Not counted: {plural(silent, 'time')}, a caller's sound got no reply. It may have been noise.")
    if strays := unmatched.get(Unmatched.UNKNOWN_CALL):
        notes.append(f"Not counted: {plural(strays, 'timing')} from the agent, with a call id that no request has.")
    return notes


def caveats(summary: Summary) -> list[str]:
    """What is in no figure."""
    turns = summary.turns
    notes = [
        f"{plural(count, 'turn')} could not be judged, because {WHY_NOT_KNOWN[why]}."
        for why, count in turns.not_known.items()
    ]
    if turns.unknown_by_tool:
        notes.append(
            "Some turns could not be judged, because the records do not show whether the caller was still waiting for "
            f"a tool: {listed(turns.unknown_by_tool, 'turn')}. The agent's timings would show that."
        )
    if turns.side_requests == 1:
        notes.append("1 background request, such as a classifier's, is not counted as a turn.")
    elif turns.side_requests:
        notes.append(f"{turns.side_requests:,} background requests, such as classifiers, are not counted as turns.")
    notes += [_UNMATCHED[kind].format(count) for kind, count in summary.unmatched_timings.items() if kind in _UNMATCHED]
    if turns.without_requests:
        where = f" in {plural(turns.without_requests, 'turn')}" if summary.overall.requests else ""
        notes.append(
            f"The model's requests did not pass through firstword{where}. Point the LLM's base_url at firstword, and "
            "it can also say why the model is slow, count failures and tokens, and try a backup. If you have done "
            "that, send the same call id with the requests and the timings."
        )
    if untimed := turns.bases[Basis.MODEL]:
        which = f"For {untimed:,} of the {turns.count:,} turns," if turns.bases[Basis.VOICE] else "Here"
        notes.append(
            f"{which} only the model's part of the silence is seen. To see turn detection, transcription and speech "
            "synthesis too, send the agent's timings: add firstword_agent.attach(...) to the agent "
            "(docs/guide/connect.md)."
        )
    return notes
