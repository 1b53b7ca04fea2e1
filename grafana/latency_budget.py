"""Where does a turn's time go? These panels are part of the Overview."""

from typing import Any

from grafana import queries as q
from grafana.panels import BASES, chart, colored, note, with_budget
from proxy.model.enums import Basis, Verdict
from proxy.model.stages import STAGES, stages_seen_by

_TURNS = {Verdict.MET: "on-time turns", Verdict.LATE: "late turns"}
_TOTALS = {Basis.VOICE: "voice to voice", Basis.MODEL: "turn wait"}
_NOT_SEEN = """\
The proxy sees only the model's part of a silence. Endpointing, transcription, synthesis, playback and the agent's own \
fillers are not seen, so callers wait longer than the turn wait shows.

To see them, have the agent post its timings. For Pipecat and LiveKit, install firstword-agent and add one line:

`firstword_agent.attach(task)  # or a LiveKit session`

Any other stack can post to `{base_url}/firstword/turns`, as docs/reference/records.md describes."""


def _stages(basis: Basis, verdict: Verdict) -> Any:
    """One query per stage, because Grafana stacks in the order of the queries."""
    stages = stages_seen_by(basis)
    panel = chart(
        f"Stages of {_TURNS[verdict]}, {BASES[basis]}",
        {stage.label: q.mean_stage(stage, basis, verdict) for stage in stages},
        "s",
        stack=True,
        about=f"The mean of each stage, from the first at the bottom. They add up to the mean {_TOTALS[basis]} of "
        "these turns. Unanswered and failed turns are in no stack, and neither is a silence after the agent has begun "
        "to speak, though it can make a turn late.",
        if_bad="mend the stage that grows most from on-time to late turns. If none does, see Tool time.",
    )
    return colored(panel, **{stage.label: STAGES[stage].grafana_color for stage in stages})


def latency_budget() -> list[list[Any]]:
    """Two rows of panels."""
    voice_to_voice = chart(
        "Voice to voice",
        {
            **{f"p{p}": q.voice_to_voice(p / 100) for p in (50, 95)},
            "voice_budget, {{upstream}}": q.budget(Basis.VOICE),
        },
        "s",
        about="From the end of the caller's speech to the first audio, in turns with timings. Those that were "
        "unanswered or failed count as infinitely slow, and are drawn at the top edge, 60 s.",
        if_bad="at 60 s, see Verdicts. Otherwise see the stages of late turns, below.",
    )
    with_timings = chart(
        "Turns with timings",
        {"{{agent}}": q.turns_with_timings("agent")},
        "percentunit",
        about="The share of each agent's turns that had timings when they settled.",
        if_bad="if the agent does post them, see Timings posted on the Proxy dashboard.",
    )
    cut_off = chart(
        "Callers cut off",
        {"{{agent}}": q.cut_off("agent")},
        "percentunit",
        about="The share of turns with timings in which the agent took its turn, and the caller went straight on.",
        if_bad="endpointing is too quick. Lengthen its timer, or use a model that detects the end of a turn.",
    )
    return [
        [with_budget(voice_to_voice), cut_off, with_timings, note("What is not seen without timings", _NOT_SEEN)],
        [_stages(basis, verdict) for basis in BASES for verdict in _TURNS],
    ]
