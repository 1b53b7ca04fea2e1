"""A turn as OpenTelemetry's spans: its stages, its requests with their attempts, and its tools.

They are made whole, with no tracer, since all of it is in the past. Attributes have OpenTelemetry's names where those
fit. The GenAI names are spelled out because their Python constants are private until the conventions are stable.
Records hold no words or keys to leak.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from proxy import __version__
from proxy.model.enums import FAILURES, Stage
from proxy.model.marks import FIRST_ANSWER, MARKS
from proxy.model.record import AttemptRecord, Record
from proxy.model.trace_ids import trace_id_of
from proxy.turns.request import Request
from proxy.turns.turn import Accuracy, Span, ToolRun, Turn

Attributes = Mapping[str, str | bool | int | float | tuple[str, ...] | None]  # None is left out

_AS_IN_THE_RECORD = """api outcome budget backup stall resent connection_reused connect_ms proxy_lag_ms in_flight
    longest_gap_ms provider_queue_ms provider_prompt_ms provider_processing_ms
    provider_request_id prompt_version""".split()
_SCOPE = InstrumentationScope("firstword", __version__)
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


@dataclass(frozen=True, slots=True)
class Node:
    """What becomes one span. Times are in ms since 1970."""

    name: str
    start: float
    end: float
    attributes: Attributes
    marks: Mapping[str, float | None] = field(default_factory=dict)  # in ms from `start`; None is left out
    error: str | None = None
    children: Sequence["Node"] = ()
    record: Record | None = None  # if it is a request


def spans_of(turn: Turn, resource: Resource) -> Iterator[ReadableSpan]:
    agents_span = _named_in_traceparent(turn.requests[0].record) if turn.requests else None
    trace_id = agents_span.trace_id if agents_span else int(trace_id_of(turn.id), 16)

    def spans(node: Node, parent: SpanContext | None, path: str) -> Iterator[ReadableSpan]:
        span_id = int.from_bytes(hashlib.sha256(path.encode()).digest()[:8])
        context = SpanContext(trace_id, span_id, is_remote=False, trace_flags=_SAMPLED)
        sender = _named_in_traceparent(node.record) if node.record else None
        attributes = {**node.attributes, "error.type": node.error}
        marks = sorted((ms, name) for name, ms in node.marks.items() if ms is not None)
        yield ReadableSpan(
            node.name,
            context,
            parent,
            resource,
            attributes={name: value for name, value in attributes.items() if value is not None},
            events=[Event(name, timestamp=_ns(node.start + ms)) for ms, name in marks],
            links=[Link(sender)] if sender and sender != agents_span else [],
            kind=SpanKind.CLIENT if node.record else SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR, node.error) if node.error else Status(),
            start_time=_ns(node.start),
            end_time=_ns(node.end),
            instrumentation_scope=_SCOPE,
        )
        for number, child in enumerate(node.children):
            yield from spans(child, context, f"{path}/{number}")

    # A turn that went out with no verdict may go out again with one, and must not then repeat its spans' ids.
    return spans(tree_of(turn), agents_span, f"{turn.id}/{turn.verdict}")


def _named_in_traceparent(record: Record) -> SpanContext | None:
    if not (record.trace_id and record.parent_span_id):
        return None
    flags = _SAMPLED if record.trace_sampled else TraceFlags()
    return SpanContext(int(record.trace_id, 16), int(record.parent_span_id, 16), is_remote=True, trace_flags=flags)


def _ns(ms: float) -> int:
    return round(ms * 1000) * 1000  # a float this large is exact only to the microsecond


def tree_of(turn: Turn) -> Node:
    origin = turn.origin
    own = [
        *(_stage(span, origin) for span in turn.spans),
        *(_request(request, unheard=request in turn.unheard) for request in turn.requests),
        *(_tool(run, origin) for run in turn.tools),
    ]
    start = min(origin, turn.start)  # a speculative request begins before the caller has finished
    phrases = (request.phrase for request in turn.requests if request.phrase and request not in turn.unheard)
    moments = {
        "speech_end": origin if turn.voice_to_voice else None,
        "first_phrase": min(phrases, default=None),
        "first_audio": None if turn.voice_to_voice_ms is None else origin + turn.voice_to_voice_ms,
    }
    return Node(
        "turn",
        start,
        max([origin + turn.silences[-1][1], *(node.end for node in own)]),
        _turn_attributes(turn),
        marks={name: at - start for name, at in moments.items() if at is not None},
        error=turn.verdict if turn.is_slowest else None,
        children=[*own, *(_request(request, side=True) for request in turn.side_requests)],
    )


def _stage(span: Span, origin: float) -> Node:
    owner = "firstword.tools" if span.stage is Stage.TOOL else "firstword.service"
    attributes = {"firstword.stage": span.stage, owner: span.name or None}
    return Node(f"stage {span.stage}", origin + span.start, origin + span.end, attributes)


def _request(request: Request, *, side: bool = False, unheard: bool = False) -> Node:
    record = request.record
    return Node(
        f"{_operation(record)} {record.model or ''}".strip(),
        request.start,
        request.end,
        _request_attributes(record, side=side, unheard=unheard),
        marks={mark.name: getattr(record, mark.field) for mark in MARKS},
        error=(record.error or record.outcome) if record.failed else None,
        children=[_attempt(attempt, request) for attempt in record.attempts],
        record=record,
    )


def _attempt(attempt: AttemptRecord, request: Request) -> Node:
    answer = attempt.first_answer_ms
    return Node(
        f"attempt {attempt.role}",
        request.start + attempt.start_ms,
        request.end if attempt.end_ms is None else request.start + attempt.end_ms,
        _attempt_attributes(attempt),
        marks={FIRST_ANSWER.name: None if answer is None else answer - attempt.start_ms},
        error=attempt.outcome if attempt.outcome in FAILURES else None,
    )


def _tool(run: ToolRun, origin: float) -> Node:
    start, attributes = origin + run.start, _tool_attributes(run.name, returned=run.returned)
    return Node(f"execute_tool {run.name}", start, start + (run.took.ms if run.took else 0), attributes)


def _operation(record: Record) -> str:
    return "generate_content" if record.api == "gemini" else "chat"


def _turn_attributes(turn: Turn) -> Attributes:
    labels = turn.labels
    return {
        "gen_ai.conversation.id": turn.call_id or None,
        "gen_ai.agent.name": labels.agent,
        "gen_ai.agent.version": labels.release,
        "firstword.request_id": turn.id,
        "firstword.turn": turn.number,
        "firstword.by_agent": turn.by_agent,
        "firstword.verdict": turn.verdict,
        "firstword.why": turn.why,
        "firstword.not_known": turn.not_known,
        "firstword.basis": turn.basis,
        "firstword.wait_ms": turn.wait_ms,
        "firstword.dead_air_ms": turn.dead_air_ms if turn.verdict else None,
        "firstword.dead_air_is_estimated": turn.dead_air.accuracy is Accuracy.ESTIMATED or None,
        "firstword.voice_to_voice_ms": turn.voice_to_voice_ms,
        "firstword.language": labels.language,
        "firstword.instance": labels.instance,
        "firstword.simulated": labels.simulated or None,
    }


def _request_attributes(record: Record, *, side: bool, unheard: bool) -> Attributes:
    output = record.completion_tokens
    if output is not None and record.reasoning_counted_apart:  # the conventions count reasoning as output
        output += record.reasoning_tokens or 0
    first_chunk = None if record.first_chunk_ms is None else record.first_chunk_ms / 1000
    return {
        "gen_ai.operation.name": _operation(record),
        "gen_ai.provider.name": record.upstream,
        "gen_ai.conversation.id": record.call_id,
        "gen_ai.request.model": record.model,
        "gen_ai.request.stream": record.stream,
        "gen_ai.response.model": record.served_model,
        "gen_ai.response.id": record.response_id,
        "gen_ai.response.finish_reasons": (record.finish_reason,) if record.finish_reason else None,
        "gen_ai.response.time_to_first_chunk": first_chunk,
        "gen_ai.usage.input_tokens": record.prompt_tokens,
        "gen_ai.usage.cache_read.input_tokens": record.cached_tokens,
        "gen_ai.usage.output_tokens": output,
        "gen_ai.usage.reasoning.output_tokens": record.reasoning_tokens,
        "http.response.status_code": record.status,
        "firstword.request_id": record.id,
        "firstword.side_request": side,
        "firstword.unheard": unheard or None,
        "firstword.findings": record.findings or None,
        **{f"firstword.{name}": getattr(record, name) for name in _AS_IN_THE_RECORD},
    }


def _attempt_attributes(attempt: AttemptRecord) -> Attributes:
    """With no `gen_ai.request.model`: receivers count each span that has one as a generation."""
    return {
        "gen_ai.provider.name": attempt.upstream,
        "firstword.model": attempt.model,
        "http.response.status_code": attempt.status,
        "firstword.outcome": attempt.outcome,
        "firstword.used": attempt.used,
        "firstword.cause": attempt.cause,
    }


def _tool_attributes(name: str, *, returned: bool) -> Attributes:
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "firstword.returned": returned}
