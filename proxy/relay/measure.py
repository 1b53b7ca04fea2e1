"""The one place where an ended exchange becomes facts: for HTTP, sockets, the probe and replay alike."""

import re
import time
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any

from proxy.formats import KEY_PARAMETERS
from proxy.formats.base import MAX_AUDITED
from proxy.model.enums import AttemptRole, BackupCause, Outcome
from proxy.model.facts import Bodies, Facts, Transcript
from proxy.model.marks import MARKS
from proxy.model.record import HELD_UP_MS, AttemptRecord, Measurement, ProviderTool, call_named_after, timestamp
from proxy.model.text import clean, printable
from proxy.model.tools import ends_call
from proxy.relay.attempt import Attempt
from proxy.relay.exchange import Exchange
from proxy.relay.headers import neutral, presented_keys, secrets_in
from proxy.relay.lag import LagMeter
from proxy.watch.outcome import outcome, verdict
from proxy.watch.timeline import Ending, ProviderToolCall, Timeline

_MARKS = [(mark.field, mark.name, mark.streams_only) for mark in MARKS]
_AUDIBLE_PAUSE = 0.2  # seconds
_TRACEPARENT = re.compile(  # only versions after 00 may have more fields
    r"(?!ff|00.{54})[0-9a-f]{2}-(?P<id>(?!0{32})[0-9a-f]{32})-(?P<span>(?!0{16})[0-9a-f]{16})-(?P<flags>[0-9a-f]{2})(-|$)"
)
_SPOKEN = {"true": True, "false": False}


def unix_time(moment: float) -> float:
    """If the process were held up between reading the two clocks, a call's requests could seem to change places."""
    while True:
        before, wall, after = time.perf_counter(), time.time(), time.perf_counter()
        if after - before < 0.0002:
            return wall - (after - moment)


def facts_of(exchange: Exchange, instance: str | None, lag: LagMeter, *, labelled: bool, simulated: bool) -> Facts:
    return Facts(
        measurement=measurement_of(exchange, instance, lag, simulated),
        secret=_secret(exchange),
        opening=exchange.timeline.opening,
        added=exchange.added,
        connection=exchange.connection,
        label_set=exchange.label_set if labelled else None,
        bodies=_bodies(exchange),
    )


def measurement_of(exchange: Exchange, instance: str | None, lag: LagMeter, simulated: bool) -> Measurement:
    assert exchange.format
    config, timeline, attempts = exchange.config, exchange.timeline, exchange.attempts
    # If the body could not be read, only the reply can tell.
    stream = exchange.stream or (exchange.summary is None and timeline.first_chunk is not None)
    marks: dict[str, Any] = {
        field: _ms_at(timeline, getattr(timeline, name)) for field, name, only in _MARKS if stream or not only
    }
    # An agent that left while the relay was paused did not sit through that much of the provider's silence.
    unseen = (
        lag.delay_of(timeline.ended, timeline.quiet_since) if timeline.ending is Ending.LEFT and timeline.ended else 0
    )
    result = outcome(timeline, stream=stream, stall_after=config.stall_after + unseen)
    budget_ms = round(config.budget_for(exchange.route.upstream) * 1000, 3)
    duration_ms = _ms_at(timeline, timeline.end_marker or timeline.ended) or 0.0
    first_answer_ms = marks.get("first_answer_ms")
    gap = timeline.longest_gap if first_answer_ms is not None else None
    could_race = stream and exchange.upstream.backup and not exchange.over_socket
    began = timeline.longest_gap_began or 0.0
    gap_lag = lag.delay_of(began + gap, since=max(began, _first_heard(timeline))) if gap and gap > _AUDIBLE_PAUSE else 0
    providers_gap = gap - lag.delay_of(began + gap, since=began) if gap and gap > config.stall_after else 0
    stalled = result is Outcome.STALLED or (providers_gap > config.stall_after and not timeline.partly_unread)
    playback = timeline.playback
    paused = playback.longest_pause > _AUDIBLE_PAUSE and not timeline.partly_unread
    called = tuple(clean(call.name) or "" for call in timeline.tool_calls)
    socket_id = exchange.connection if exchange.connection and not exchange.call_id else None
    trace = _TRACEPARENT.match(exchange.headers.get("traceparent", ""))
    return Measurement(
        id=exchange.id,
        time=timestamp(datetime.fromtimestamp(unix_time(timeline.start), UTC)),
        upstream=exchange.route.upstream,
        api=exchange.format.name,
        model=exchange.model,
        served_model=exchange.quoted(timeline.served_model),
        agent=exchange.agent,
        call_id=call_named_after(socket_id) if socket_id else exchange.call_id,
        socket_id=socket_id,
        trace_id=trace["id"] if trace else None,
        parent_span_id=trace["span"] if trace else None,
        trace_sampled=bool(int(trace["flags"], 16) & 1) if trace else None,
        instance=instance,
        release=exchange.label("release"),
        spoken=False
        if timeline.aside and not timeline.first_audio
        else _SPOKEN.get((exchange.label("spoken") or "").lower()),
        language=exchange.label("language"),
        stream=stream,
        status=exchange.status,
        outcome=result,
        error=exchange.quoted(_error(timeline, result)),
        budget=verdict(result, first_answer_ms, duration_ms, budget_ms) if stream else None,
        budget_ms=budget_ms,
        turn_budget_ms=_ms(config.turn_budget_for(exchange.route.upstream)),
        stall_after_ms=_ms(config.stall_after),
        finish_reason=exchange.quoted(timeline.finish_reason),
        unknown_finish=timeline.unknown_finish,
        leaked_markup=timeline.leaked_markup,
        chose_silence=result is Outcome.OK and (timeline.chose_silence or ends_call(called, config.ending_tools)),
        structured=timeline.is_structured,
        ends_in_question=timeline.ends_in_question,
        response_id=exchange.quoted(timeline.response_id),
        provider_request_id=exchange.quoted(timeline.provider_request_id),
        connection_reused=timeline.connection_reused,
        in_flight=exchange.in_flight,
        proxy_lag_ms=_ms(_lag(exchange, lag)),
        resent=bool(exchange.shown and exchange.shown.resent),
        overhead_ms=_ms_at(timeline, attempts[0].began) if attempts else None,
        connect_ms=_ms(timeline.connect_seconds),
        **marks,
        longest_gap_ms=_ms(gap),
        gap_lag_ms=_ms(gap_lag) if gap_lag * 1000 >= HELD_UP_MS else None,
        speech_ms=round(timeline.speech_seconds * 1000, 0) or None,
        longest_pause_ms=_ms(playback.longest_pause) if paused else None,
        longest_pause_start_ms=_ms_at(timeline, playback.pause_began) if paused else None,
        stall=stalled,
        duration_ms=duration_ms,
        provider_queue_ms=_ms(timeline.queue_seconds),
        provider_prompt_ms=_ms(timeline.prompt_seconds),
        provider_processing_ms=_ms(timeline.processing_seconds),
        request_bytes=exchange.request_bytes,
        prompt_tokens=timeline.usage.prompt,
        cached_tokens=timeline.usage.cached,
        completion_tokens=timeline.usage.completion,
        reasoning_tokens=timeline.usage.reasoning,
        reasoning_counted_apart=timeline.reasoning_apart and bool(timeline.usage.reasoning),
        billing=timeline.billing,
        escapes_repaired=exchange.escapes.repairable if exchange.may_be_repaired else 0,
        escapes=exchange.escapes.found,
        escapes_unsafe=exchange.escapes.unsafe,
        tools_called=called,
        provider_tools=tuple(_provider_tool(timeline, call) for call in timeline.provider_tools),
        backup=exchange.backup,
        attempts=tuple(_attempt_record(exchange, attempt) for attempt in attempts) if could_race else (),
        shadow=exchange.shadow.name if exchange.shadow else None,
        shadow_result=exchange.shadow_result,
        tool_argument_hashes=_argument_hashes(timeline, exchange.tool_key) if exchange.shadow else (),
        tool_arguments_invalid=not all(call.is_json for call in timeline.tool_calls) if exchange.shadow else None,
        simulated=simulated,
    )


def _argument_hashes(timeline: Timeline, key: bytes) -> tuple[str, ...]:
    return tuple(blake2b(call.meaning, key=key, digest_size=8).hexdigest() for call in timeline.tool_calls)


def _provider_tool(timeline: Timeline, call: ProviderToolCall) -> ProviderTool:
    return ProviderTool(clean(call.name) or "", _ms_at(timeline, call.began) or 0.0, _ms_at(timeline, call.ended))


def _attempt_record(exchange: Exchange, attempt: Attempt) -> AttemptRecord:
    timeline = attempt.timeline
    was_refused = exchange.attempts[0].timeline.refused  # after a 429 the backup starts before the body is read
    return AttemptRecord(
        role=AttemptRole.PRIMARY if attempt is exchange.attempts[0] else AttemptRole.BACKUP,
        upstream=attempt.request.route.upstream,
        model=attempt.request.model,
        start_ms=_ms_at(timeline, attempt.began) or 0.0,
        end_ms=_ms_at(timeline, timeline.end_marker or timeline.ended),
        status=timeline.status,
        first_answer_ms=_ms_at(timeline, timeline.first_answer),
        outcome=outcome(timeline, stream=True, stall_after=exchange.config.stall_after),
        used=attempt is exchange.shown and exchange.decided,
        cause=BackupCause.REFUSED if attempt.cause is BackupCause.FAILED and was_refused else attempt.cause,
    )


def _lag(exchange: Exchange, lag: LagMeter) -> float:
    """The relay's own part of the wait: before the request was on its way, and before the reply was read."""
    timeline, shown = exchange.timeline, exchange.shown
    handed_on = exchange.attempts[0].began if exchange.attempts else timeline.start + exchange.lay_unread
    began = shown.began if shown else handed_on
    on_its_way = began + (timeline.connect_seconds or 0)
    sending = lag.delay_of(began, since=handed_on) + lag.worst(began, on_its_way)
    reading = max(lag.delay_of(at, since=on_its_way) for at in (timeline.first_answer, _first_heard(timeline)) if at)
    return handed_on - timeline.start + sending + reading


def _first_heard(timeline: Timeline) -> float:
    return timeline.first_audio or timeline.first_phrase or timeline.ended or timeline.start


def _error(timeline: Timeline, result: Outcome) -> str | None:
    if result is Outcome.OK:
        return "unwatched" if timeline.partly_unread else None
    if (timeline.status or 0) >= 300 and timeline.error in (None, "error"):
        return f"http_{timeline.status}"
    return timeline.error or timeline.fault


def _secret(exchange: Exchange) -> str:
    """Something that replicas share and records do not show."""
    config = exchange.config
    shared = config.fingerprint_key or min(
        config.client_keys or presented_keys(exchange.headers) or exchange.route.values_of(KEY_PARAMETERS), default=""
    )
    return shared or exchange.upstream.base_url


def _bodies(exchange: Exchange) -> Bodies | None:
    forwarded_over_http = bool(exchange.attempts) and not exchange.over_socket
    count_escapes = forwarded_over_http and not exchange.may_be_repaired
    transcript = _transcript(exchange) if forwarded_over_http and exchange.config.capture else None
    if transcript or count_escapes:
        return Bodies(exchange.received, exchange.forwarded, count_escapes, transcript)
    return Bodies(b"", exchange.forwarded) if 0 < len(exchange.forwarded) <= MAX_AUDITED else None


def _transcript(exchange: Exchange) -> Transcript:
    watcher = exchange.shown.watcher if exchange.shown else None
    sent = [exchange.headers, *(attempt.request.headers for attempt in exchange.attempts)]
    return Transcript(
        path=printable(exchange.route.path),
        headers={name.lower(): printable(value) for name, value in neutral(exchange.headers).items()},
        reads=[(_ms_at(exchange.timeline, now) or 0.0, data) for now, data in (watcher and watcher.reads) or ()],
        reply_cut=bool(watcher and watcher.reads_cut),
        keys=[key for headers in sent for key in secrets_in(headers)]
        + [key for attempt in exchange.attempts for key in secrets_in(attempt.request.url.query)],
    )


def _ms(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds * 1000, 3)


def _ms_at(timeline: Timeline, moment: float | None) -> float | None:
    return None if moment is None else round((moment - timeline.start) * 1000, 3)
