"""What was running during a turn's silences: its requests, its tools and the agent's own stages, each by its times."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from math import inf

from msgspec.structs import replace

from proxy.model.enums import Stage
from proxy.model.record import Record
from proxy.model.stages import STAGES
from proxy.turns.hearing import Hearing, Owed, agents_tools
from proxy.turns.request import AT_ONCE, Request
from proxy.turns.steps import Step
from proxy.turns.timeline import Events
from proxy.turns.turn import Accuracy, Duration, Span, Stretch, ToolRun

_Phase = tuple[Stage, float, str]  # a stage of one step, when it ended in ms from its request's start, and its name

_ROUNDING = 0.001  # ms, by which a time since 1970 is inexact
_MOST_SPECIFIC_FIRST = (Stage.AGENT_CODE, Stage.TOOL, Stage.MODEL)


def lead_in(turn: Events) -> list[Span]:
    """The routers and guards that the turn's first step waited for, in order."""
    spans: list[Span] = []
    start = turn.steps[0].start
    earliest = turn.windows[0].origin - AT_ONCE if turn.windows and not turn.windows[0].timing.by_agent else -inf
    for request in sorted(turn.sides + turn.fillers, key=lambda request: -request.end):
        if request.leads_to(start) and request.start >= earliest and not _is_a_false_start(request, turn):
            spans.insert(0, Span(Stage.SIDE_REQUEST, request.start, start, request.record.model or "", request))
            start = request.start
    return spans


def _is_a_false_start(request: Request, turn: Events) -> bool:
    return request.has_prompt_of(turn.steps[0].request) and request.record.spoken is not False


def of_requests(turn: Events, leading: Sequence[Span], origin: float, until: float) -> list[Span]:
    """In ms from `origin`, with no gap or overlap, up to the last step's start or `until`, whichever is later."""
    steps = turn.steps
    spans = [replace(span, start=span.start - origin, end=span.end - origin) for span in leading]
    at = steps[0].start - origin
    for number, step in enumerate(steps):
        following = steps[number + 1] if number + 1 < len(steps) else None
        request = step.request
        offset, limit = request.start - origin, (following.start if following else until) - origin
        for stage, end_ms, name in _phases(step, following):
            if (end := min(offset + end_ms, limit)) > at:
                spans.append(Span(stage, at, end, name, request))
                at = end
        if limit > at:
            spans.append(_between(steps[: number + 1], following, at, limit))
            at = limit
    return spans


def of_one_request(step: Step, until: float) -> list[Span]:
    """In ms from its start, up to a moment within it."""
    spans, at, request = [], 0.0, step.request
    for stage, end, name in _phases(step, None):
        if end > until - _ROUNDING:
            spans.append(Span(stage, at, until, name, request))
            break
        if end > at:
            spans.append(Span(stage, at, end, name, request))
            at = end
    return spans


def _phases(step: Step, following: Step | None) -> list[_Phase]:
    request, record = step.request, step.request.record
    phases: list[_Phase] = []
    if step.copies:
        phases.append((Stage.RETRIES if request.start - step.start > AT_ONCE else Stage.MODEL, 0, ""))
    if following and (step.thrown_away or not request.ok):
        return [*phases, (Stage.RETRIES if _is_retried(request, following.request) else Stage.OTHER, inf, "")]
    sent = max(record.overhead_ms or 0, record.proxy_lag_ms or 0)
    phases.append((Stage.PROXY, sent, ""))
    if record.attempts and (winner := record.winning_backup):
        sent = max(sent, winner.start_ms)
        phases.append((Stage.RETRIES, sent, ""))
    if record.connect_ms:
        phases.append((Stage.CONNECTING, sent + record.connect_ms, ""))
    marks = _marks(record)
    for tool in record.provider_tools:
        phases += [(stage, min(end, tool.start_ms), name) for stage, end, name in marks]
        phases.append((Stage.TOOL, tool.end_ms or record.duration_ms, tool.name))
    return phases + marks


def _marks(record: Record) -> list[_Phase]:
    phases: list[_Phase] = []
    if record.first_reasoning_ms:
        answer = record.first_answer_ms or record.duration_ms
        phases += (Stage.MODEL, min(record.first_reasoning_ms, answer), ""), (Stage.REASONING, answer, "")
    if record.first_content_ms and not record.first_audio_ms:
        phrase = record.first_phrase_ms or record.duration_ms
        phases += (Stage.MODEL, record.first_content_ms, ""), (Stage.FIRST_SENTENCE, phrase, "")
    if record.gap_lag_ms and record.longest_pause_ms and record.longest_pause_start_ms:
        resumed = record.longest_pause_start_ms + record.longest_pause_ms
        phases += (Stage.MODEL, resumed - record.gap_lag_ms, ""), (Stage.PROXY, resumed, "")
    phases.append((Stage.MODEL, record.duration_ms, ""))
    return phases


def _is_retried(request: Request, following: Request) -> bool:
    """A speculative request that the agent replaced with another was not."""
    before, after = request.record, following.record
    is_the_same = (before.system_bytes, before.history_bytes) == (after.system_bytes, after.history_bytes)
    return request.record.failed or (request.was_left and (is_the_same or before.duration_ms > request.budget_ms))


def _between(steps: Sequence[Step], following: Step | None, start: float, end: float) -> Span:
    """From the end of the last of these steps to the next."""
    last = steps[-1]
    for step in reversed(steps):
        runs_on = step is last or (step.result is not None and step.result.start > last.start)
        if step.calls_tool and runs_on and last.request.ok:
            return Span(
                Stage.TOOL, start, end, ", ".join(dict.fromkeys(step.request.record.tools_called)), step.request
            )
    return Span(Stage.OTHER if following else Stage.MODEL, start, end, "", last.request)


def with_agents_stages(turn: Events, model: Sequence[Span], origin: float, silences: Sequence[Stretch]) -> list[Span]:
    """They cover the silences. All times but `origin` are in ms from it."""
    stages = (
        replace(span, start=span.start - origin, end=span.end - origin) for w in turn.windows for span in w.stages
    )
    agent = sorted(stages, key=lambda span: list(STAGES).index(span.stage))
    hiding = [span for span in agent if STAGES[span.stage].hides_the_model]
    synthesis = [span for span in agent if span.stage is Stage.SYNTHESIS]
    work = [span for span in agent if span.stage in _MOST_SPECIFIC_FIRST]
    work.sort(
        key=lambda span: (_MOST_SPECIFIC_FIRST.index(span.stage), span.end - span.start)
    )  # and then the innermost
    model = [span for span in model if span.stage is not Stage.OTHER]
    errors = _from_each_error(turn, origin)
    voice_failed = any(span.stage is Stage.SYNTHESIS for span in errors)  # so the reply was meant to be heard
    meant = [step.request for step in turn.steps if voice_failed or not step.thrown_away]
    phrases = [request.ready - origin for request in meant if request.ready]
    if not turn.steps:  # the framework's own times for the model end with its first sentence
        synthesis = [_after_the_model(span, work) for span in synthesis]
    writing = [replace(span, end=min(span.end, span.request.end - origin)) for span in model if span.request]
    spans: list[Span] = []
    for (_, spoke_from), silence in pairwise([(-inf, -inf), *silences]):
        # Once a phrase is written, the caller is waiting for its audio. With none, the agent spoke by itself.
        phrase = next((each for each in phrases if spoke_from < each <= silence[1]), -inf)
        before = [replace(span, end=min(span.end, phrase)) for span in model if span.start < phrase]
        after = model if phrase == -inf else []
        failed = [replace(span, start=-inf) for span in errors if spoke_from < span.start <= silence[1]]
        # If synthesis began only later, the agent held the phrase back until more of the reply had come.
        sent = next((span.start for span in synthesis if silence[0] < span.start < silence[1]), -inf)
        held = [replace(span, end=min(span.end, sent)) for span in writing]
        spans += _cover([silence], [*hiding, *before, *synthesis, *after, *work, *held, *failed[-1:]])
    return spans


def _from_each_error(turn: Events, origin: float) -> list[Span]:
    """A service that failed has the part of that silence which nothing else explains."""
    return [
        Span(error.stage, window.origin + error.at_ms - origin, inf, error.service)
        for window in turn.windows
        for error in window.timing.errors
    ]


def _after_the_model(synthesis: Span, work: Sequence[Span]) -> Span:
    """Some frameworks start its clock at the model's first word."""
    ends = (span.end for span in work if span.stage is Stage.MODEL and span.end < synthesis.end - AT_ONCE / 2)
    return replace(synthesis, start=max([synthesis.start, *ends]))


def within(silences: Sequence[Stretch], spans: Sequence[Span]) -> list[Span]:
    """For a turn with no timings. Most have one silence, which its first spans cover already."""
    if len(silences) > 1 or not spans or spans[0].start > 0:
        return _cover(silences, spans)
    end = silences[0][1]
    return [span if span.end <= end else replace(span, end=end) for span in spans if span.start < end]


def _cover(silences: Sequence[Stretch], claims: Iterable[Span]) -> list[Span]:
    """Where claims overlap, the first has the time. What none claims is `other`."""
    free, spans = [silence for silence in silences if silence[1] > silence[0]], []
    for claim in claims:
        first = bisect_right(free, claim.start, key=lambda gap: gap[1])
        last = bisect_left(free, claim.end, key=lambda gap: gap[0])
        if claim.end > claim.start and (gaps := free[first:last]):
            spans += [replace(claim, start=max(start, claim.start), end=min(end, claim.end)) for start, end in gaps]
            left = (gaps[0][0], claim.start), (claim.end, gaps[-1][1])
            free[first:last] = [(start, end) for start, end in left if end > start]
    spans += [Span(Stage.OTHER, start, end) for start, end in free]
    return sorted(spans, key=lambda span: span.start)


def tool_runs(turn: Events, hearing: Hearing, spans: Sequence[Span]) -> list[ToolRun]:
    """Each run appears once, in the turn that called it."""
    told = agents_tools(turn) if turn.windows else []
    if turn.steps:
        runs = [run for step in turn.steps for run in _runs_of(step, turn, hearing, told)]
    else:
        runs = [ToolRun(span.name, span.start - hearing.origin, _as_told(span, turn), 0, None) for span in told]
    return [_with_its_silence(run, runs, spans) for run in runs]


def _runs_of(step: Step, turn: Events, hearing: Hearing, told: Sequence[Span]) -> Iterator[ToolRun]:
    request = step.request
    finished = set()
    for tool in request.record.provider_tools:
        if tool.end_ms is not None:
            finished.add(tool.name)
            start = request.start + tool.start_ms - hearing.origin
            yield ToolRun(tool.name, start, Duration(tool.end_ms - tool.start_ms), 0, request)
    if step.calls_tool and not (request.chose_silence and step is turn.steps[-1]):
        for name in request.record.tools_called:
            if name not in finished:
                yield ToolRun(name, request.end - hearing.origin, _time_of(name, step, turn, hearing, told), 0, request)


def _time_of(name: str, step: Step, turn: Events, hearing: Hearing, told: Sequence[Span]) -> Duration | None:
    """The agent's own time stands. The records' is longer where a result is held until a filler has been said."""
    called, result = step.request.end, step.result
    own = (span for span in told if span.name == name and span.end >= step.request.start)
    span = min(own, key=lambda span: abs(span.start - called), default=None)
    by_agent = _as_told(span, turn) if span else None
    if result and (result in turn.steps or not result.has_words):  # the result is what that request was sent for
        by_records = Duration(round(max(0, result.start - called), 3))
        if by_agent and by_agent.accuracy is Accuracy.EXACT and by_agent.ms < by_records.ms:
            return by_agent
        return by_records
    if by_agent:
        return by_agent
    if hearing.owed is Owed.TOOL and hearing.saw_the_end:
        return Duration(round(max(0, hearing.until - called), 3), Accuracy.AT_LEAST)
    return None


def _as_told(span: Span, turn: Events) -> Duration:
    """One that outlasted the caller's patience may not have ended when it was posted."""
    until = turn.windows[-1].until
    accuracy = Accuracy.EXACT if until is None or span.end < until else Accuracy.AT_LEAST
    return Duration(round(span.end - span.start, 3), accuracy)


def _with_its_silence(run: ToolRun, runs: Sequence[ToolRun], spans: Sequence[Span]) -> ToolRun:
    """Tools that were called together share a silence in proportion to their times.

    A run lasts at least as long as the caller waited for it: a hand-off returns at once, and its work comes after.
    """
    together = [each for each in runs if each.request is run.request]
    silent = 0.0
    for span in spans:
        if span.stage is Stage.TOOL and span.request is run.request and run.name in (names := span.name.split(", ")):
            sharing = [each for each in together if each.name in names and _may_have_run_in(span, each, together)]
            if any(each is run for each in sharing):
                silent += (span.end - span.start) * _weight(run) / sum(map(_weight, sharing))
    silent = round(silent, 3)
    took = replace(run.took, ms=silent) if run.took and run.took.ms < silent else run.took
    return replace(run, took=took, silent_ms=silent)


def _may_have_run_in(span: Span, run: ToolRun, together: Sequence[ToolRun]) -> bool:
    """A tool may run more than once in a turn, and then a span is of the latest run to have begun."""
    begun = [each.start for each in together if each.name == run.name and each.start < span.end]
    return run.start == max(begun, default=run.start)


def _weight(run: ToolRun) -> float:
    return max(run.took.ms if run.took else 0, 1)
