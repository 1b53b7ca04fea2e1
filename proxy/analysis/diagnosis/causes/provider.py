"""What makes a model slower at some times than at others, and the way to it."""

import math
from collections import Counter
from collections.abc import Iterator
from statistics import median

import numpy as np

from proxy.analysis import zone
from proxy.analysis.diagnosis import terms
from proxy.analysis.diagnosis.cause import BACKUP_ELSEWHERE, Case, Cause, Claim, Evidence, Round
from proxy.analysis.diagnosis.models import ModelTraffic
from proxy.analysis.diagnosis.regression import Vector, noticeable
from proxy.analysis.diagnosis.server_times import outside_ms
from proxy.analysis.diagnosis.terms import Factor
from proxy.analysis.diagnosis.traffic import Traffic
from proxy.model.enums import FindingCode, Stage

_SLOW_PERIOD, _SLOW_PERIOD_SHARE = 100, 0.3  # ms, and a share of the usual time
_HOUR = 3_600_000  # ms
_USUAL_QUEUE, _NEAR = 50, 100  # ms
_RIVALS = {  # each with a command that would show it
    Factor.SIZE: ("long_prompt", "firstword probe {model} --system FILE"),
    Factor.LOAD: ("slow_under_load", "firstword probe {model} --concurrency N"),
    Factor.PERIOD: ("slow_period", "firstword replay CAPTURES --to {model}"),
}


def rivals_of(factor: Factor, model: ModelTraffic) -> dict[str, str]:
    if not model.time.effect_of(factor).any():
        return {}
    tests = {
        rival: factor if rival is Factor.PERIOD and factor in _RIVALS else rival
        for rival in model.time.rivals_of(factor)
    }
    return {_RIVALS[rival][0]: _RIVALS[test][1].format(model=model.quoted) for rival, test in tests.items()}


def _of_the_served_model(model: ModelTraffic) -> Vector:
    return noticeable(model.time.effect_of(Factor.SERVED))


def _served(case: Case) -> Evidence:
    assert case.model
    rows, saved = case.model.rows, _of_the_served_model(case.model)
    names = terms.served_names(rows)
    slower = names[int(np.argmax(saved))]
    quicker = Counter(name for name, ms in zip(names, saved, strict=True) if not ms).most_common(1)[0][0]
    since = zone.moment(rows[names.index(slower)].start)
    rivals = rivals_of(Factor.SERVED, case.model)
    rivals.pop("slow_period", None)  # a new model always comes at some time, and is the more specific cause
    words = f"{slower}, first seen at {since}, is {saved.max():,.0f} ms slower than {quicker}."
    return Evidence(words, {"snapshot": quicker}, rivals)


def _of_a_release(model: ModelTraffic) -> Vector:
    return noticeable(model.time.effect_of(Factor.RELEASE))


def _release(case: Case) -> Evidence:
    assert case.model
    rows, saved = case.model.rows, _of_a_release(case.model)
    slower = rows[int(np.argmax(saved))]
    alike = [(row, ms) for row, ms in zip(rows, saved, strict=True) if row.record.agent == slower.record.agent]
    quicker = next((row.version for row, ms in reversed(alike) if not ms and row.version), alike[0][0].version)
    flag = "release" if slower.record.release else "prompt-version"
    words = (
        f"With {flag.replace('-', ' ')} {slower.version} of agent {slower.record.agent}, first seen at "
        f"{zone.moment(slower.start)}, the model takes {saved.max():,.0f} ms longer than with {quicker}."
    )
    blanks = {"flag": flag, "before": quicker, "after": slower.version}
    return Evidence(words, blanks, rivals_of(Factor.RELEASE, case.model))


def _of_load(model: ModelTraffic) -> Vector:
    return noticeable(model.time.effect_of(Factor.LOAD) + model.prompt.own_queue)


def _load(case: Case) -> Evidence:
    assert case.model
    saved, load = _of_load(case.model), np.array([row.in_flight for row in case.model.rows])
    high = int(np.quantile(load[saved > 0], 0.9, method="lower"))
    words = (
        f"With {high} other requests running, it takes {saved[load == high].mean():,.0f} ms longer than with "
        f"{load.min()}."
    )
    if case.model.prompt.own_queue.any():
        return Evidence(f"{words} The server's own times show that they wait in a queue.", {"load": high + 1})
    return Evidence(words, {"load": high + 1}, rivals_of(Factor.LOAD, case.model))


def _of_periods(model: ModelTraffic) -> Vector:
    """Small drifts are in the fit, so that they mislead nothing, but they are no finding."""
    effect, predicted = model.time.effect_of(Factor.PERIOD), model.time.fit.predicted
    usual = effect - np.quantile(effect, 0.1, method="higher")
    for _ in range(2):
        slow = usual > max(_SLOW_PERIOD, _SLOW_PERIOD_SHARE * np.median(predicted - usual))
        usual = effect - effect[~slow].mean()
    return np.where(slow, usual, 0)


def _clock(hour_in_utc: float, on_the_day_of: float) -> str:
    """In the reader's zone."""
    midnight = on_the_day_of - on_the_day_of % (24 * _HOUR)
    return zone.shown(midnight + hour_in_utc * _HOUR)[11:16]


def _period(case: Case) -> Evidence:
    assert case.model
    time, saved = case.model.time, _of_periods(case.model)
    edges = np.flatnonzero(np.diff([0, *(saved > 0), 0])).reshape(-1, 2)
    worst = sorted(sorted(edges.tolist(), key=lambda run: -saved[run[0] : run[1]].sum())[:3])
    when = "; ".join(f"from {zone.between(time.rows[a].start, time.rows[b - 1].start)}" for a, b in worst)
    if len(edges) > 3:
        when += f", and {len(edges) - 3} more"
    for term in time.terms:
        if term.hours and np.mean(saved[term.column > 0] > 0) > 0.7 and len(edges) > 1:
            first, last = (_clock(hour, time.rows[-1].start) for hour in term.hours)
            when = f"each day from {first} to {last} {zone.name()}"
    share = float(np.mean(saved > 0))
    usual = float(np.quantile(time.fit.completed[saved == 0], 0.95))
    words = f"It took {saved[saved > 0].mean():,.0f} ms longer {when}. "
    words += f"A backup would then double the number of requests. {case.model.cost_of_racing(share)}"
    return Evidence(words, {"after": 50 * math.ceil(usual / 50)}, rivals_of(Factor.PERIOD, case.model))


def _of_the_queue(model: ModelTraffic) -> Vector:
    return noticeable(np.array([0 if row.is_queued_by_us else row.queue_ms - _USUAL_QUEUE for row in model.rows]))


def _queue(case: Case) -> Evidence:
    times = [row.queue_ms for charge in case.charges if (row := case.traffic.row_of(charge.part))]
    return Evidence(
        f"The provider says that they usually waited {median(times):,.0f} ms in its queue, however few you sent."
    )


def _outside(model: ModelTraffic) -> float:
    times = [ms for row in model.rows if (ms := outside_ms(row)) is not None]
    return median(times) if 2 * len(times) >= len(model.rows) else 0


def _of_the_network(model: ModelTraffic) -> Vector:
    return noticeable(np.full(len(model.rows), _outside(model) - _NEAR))


def _network(case: Case) -> Evidence:
    assert case.model
    return Evidence(
        f"The network, and any gateway, usually took {_outside(case.model):,.0f} ms. "
        f"The estimate is for bringing it down to {_NEAR} ms."
    )


def _new_connections(traffic: Traffic) -> Iterator[Claim]:
    for part in traffic.parts[Stage.CONNECTING]:
        if part.request and FindingCode.COLD_CONNECTION in part.request.record.findings and not part.request.has_failed:
            yield Claim((part,), part.ms)


CAUSES = [
    Cause(
        "served_model_changed",
        "The provider serves a slower model under the same name",
        'Ask for the faster version by name: model="{snapshot}".',
        saves=_of_the_served_model,
        evidence=_served,
    ),
    Cause(
        "slow_release",
        "The model is slower since a release",
        "Undo what it changed in the prompt, the tools or the model's settings. firstword compare PATH --{flag} "
        "{before} {after} shows what moved.",
        saves=_of_a_release,
        evidence=_release,
    ),
    Cause(
        "slow_under_load",
        "The model slows down under your own load",
        "Add capacity for {model}, such as more slots or a higher tier. firstword probe {model} --concurrency {load} "
        "tests that.",
        saves=_of_load,
        evidence=_load,
    ),
    Cause(
        "slow_period",
        "The provider was slow for a time",
        "Let another provider answer at such times. "
        "Under upstreams.{upstream}, add backup: {{upstream: OTHER, model: MODEL, after: {after}ms, max_share: 100%}}",
        saves=_of_periods,
        evidence=_period,
    ),
    Cause(
        "provider_queue",
        "Requests wait in the provider's queue",
        f"Move {{model}} to a tier with reserved capacity, or to another provider. {BACKUP_ELSEWHERE}",
        saves=_of_the_queue,
        evidence=_queue,
    ),
    Cause(
        "slow_network",
        "The provider is far away",
        "Use the provider's endpoint in your region, or run the agent and firstword nearer to it.",
        saves=_of_the_network,
        evidence=_network,
    ),
    Cause(
        FindingCode.COLD_CONNECTION,
        "Waiting for a new connection",
        "Keep connections open between calls. Under upstreams.{upstream}, add warm_connections: 2",
        claims={Round.SEEN: _new_connections},
        is_seen=True,
    ),
]
