"""The findings as people read them: the causes of delay that matter, and then what else was found."""

from typing import NamedTuple

from proxy.analysis.cells import duration, plural, whole_percent
from proxy.analysis.diagnosis.cause import CauseKind
from proxy.analysis.diagnosis.findings import Explained, Finding
from proxy.analysis.summary import Summary
from proxy.model.enums import Verdict

_WORTH_SAYING, _WORTH_NAMING = 0.01, 0.05  # unexplained shares of the silence beyond the budget


class FindingList(NamedTuple):
    id: str
    title: str
    findings: list[Finding]
    note: str = ""


def causes_of(summary: Summary) -> FindingList:
    """Minor causes are left to `--json`, unless they are minor only because their cost is not known."""
    delays = [finding for finding in summary.findings if finding.kind is CauseKind.DELAY]
    major = [finding for finding in delays if not finding.minor]
    all_on_time = 0 < summary.turns.count == summary.turns.verdicts[Verdict.MET]
    notes = _what_is_left(summary.silence)
    if not major:
        notes.insert(0, "Every turn was on time. Nothing needs changing." if all_on_time else "No cause stands out.")
    notes += [
        f'Also seen, in turns that were on time: "{finding.title}".'
        for finding in delays
        if finding.minor and finding.size_unknown
    ]
    if sampled := summary.silence.sampled_requests:
        notes.append(f"The causes were worked out from a sample of whole calls, with {sampled:,} requests.")
    title = "What could be quicker still" if all_on_time and major else "Why callers waited"
    return FindingList("findings", title, major, " ".join(notes))


def _what_is_left(silence: Explained) -> list[str]:
    share = silence.over_budget_unexplained_ms / (silence.over_budget_ms or 1)
    if share < _WORTH_SAYING:
        return []
    notes = [f"No cause was found for {whole_percent(share)} of the time by which turns were late."]
    if share >= _WORTH_NAMING and 2 * silence.unnamed_ms >= silence.over_budget_unexplained_ms:
        notes.append(
            "In most of that time, no request or service was running. To see what your own code does then, send the "
            "agent's timings, and wrap the code in firstword_agent.stage(NAME)."
        )
    return notes


def reach_of(finding: Finding) -> str:
    """The worst of it first."""
    if finding.lost_turns:
        return f"{plural(finding.lost_turns, 'turn')} failed or went unanswered"
    if not (finding.explained_ms and finding.share and finding.turns):
        return f"in {plural(finding.turns, 'turn') if finding.turns else plural(finding.requests, 'request')}"
    turns = "1 turn" if finding.turns == 1 else f"each of {finding.turns:,} turns"
    each = duration(finding.explained_ms / finding.turns)
    return f"about {each} in {turns}, which is {whole_percent(finding.share)} of all the silence"


def other_findings(summary: Summary) -> list[FindingList]:
    titles = {CauseKind.MEANING: "Problems in prompts and replies", CauseKind.MEASURING: "What could not be measured"}
    lists = (
        FindingList(kind, title, [each for each in summary.findings if each.kind is kind])
        for kind, title in titles.items()
    )
    return [each for each in lists if each.findings]
