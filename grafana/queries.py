"""PromQL. Rates are taken before sums, so replicas and restarts add up rightly.

With no traffic a share or a percentile is absent, never zero or NaN.
"""

from proxy.model.enums import FAILURES, Basis, Stage, Verdict

CHOSEN = 'upstream=~"$upstream", model=~"$model", agent=~"$agent"'
UPSTREAMS = 'upstream=~"$upstream"'
REPLICAS = 'instance=~"$instance"'
NOW, RANGE = "$__rate_interval", "$__range"
FAILED = f'outcome=~"{"|".join(FAILURES)}"'
JUDGED = 'verdict!="unknown"'  # a turn whose verdict is unknown is in no percentile or share
SLOWEST = 'verdict=~"unanswered|failed"'
TOP_EDGE = 60  # seconds: the last of the default buckets
_LABEL_SET = "upstream, model, agent"
_BUDGETS = {Basis.MODEL: "turn_budget_seconds", Basis.VOICE: "voice_budget_seconds"}


def _rate(metric: str, only: str, window: str, scope: str = CHOSEN) -> str:
    return f"rate(firstword_{metric}{{{', '.join(filter(None, (scope, only)))}}}[{window}])"


def _sum(expression: str, *by: str) -> str:
    labels = ", ".join(filter(None, by))
    return f"sum by ({labels}) ({expression})" if labels else f"sum({expression})"


def rate(metric: str, only: str = "", by: str = "", window: str = NOW, scope: str = CHOSEN) -> str:
    return _sum(_rate(metric, only, window, scope), by)


def per_minute(metric: str, only: str = "", by: str = "", window: str = NOW, scope: str = CHOSEN) -> str:
    return f"60 * {rate(metric, only, by, window, scope)}"


def ratio(part: str, whole: str) -> str:
    return f"{part} / ({whole} > 0)"


def share(metric: str, only: str, by: str = "", window: str = NOW, among: str = "") -> str:
    return ratio(rate(metric, only, by, window), rate(metric, among, by, window))


def quantile(q: float, histogram: str, only: str = "", by: str = "", window: str = NOW, scope: str = CHOSEN) -> str:
    return f"histogram_quantile({q}, {_sum(_rate(f'{histogram}_bucket', only, window, scope), 'le', by)}) >= 0"


def first(mark: str, q: float, by: str = "", window: str = NOW) -> str:
    return quantile(q, f"time_to_first_{mark}_seconds", "", by, window)


def _with_slowest(
    q: float, histogram: str, slowest: str, by: str, window: str, only: str = "", scope: str = CHOSEN
) -> str:
    """`slowest` is the rate of what the histogram leaves out, which joins its +Inf bucket.

    When the percentile falls among those, the result is TOP_EDGE, even if the histogram does not exist yet.
    """
    timed, buckets = (_rate(f"{histogram}_{series}", only, window, scope) for series in ("count", "bucket"))
    together = _sum(f'{buckets} or label_replace({slowest}, "le", "+Inf", "", "")', "le", by)
    too_many = f"{_sum(slowest, by)} > {1 - q:.4g} * {_sum(f'{timed} or {slowest}', by)}"
    return f"({too_many}) * 0 + {TOP_EDGE} or histogram_quantile({q}, {together}) >= 0"


def answer_with_failures(q: float, by: str = "", window: str = NOW) -> str:
    failed = _rate("budget_requests_total", 'verdict="failed"', window)
    return _with_slowest(q, "time_to_first_answer_seconds", failed, by, window)


def turn_wait(q: float, by: str = "", window: str = NOW) -> str:
    """An agent that posts timings and does not stream has verdicts but no waits, so its failures are left out too."""
    answered = rate("turns_total", 'verdict=~"met|late"', _LABEL_SET, window)
    not_streaming = f"{answered} > 0 unless {rate('turn_wait_seconds_count', '', _LABEL_SET, window)} > 0"
    slowest = f"({_rate('turns_total', SLOWEST, window)} unless on ({_LABEL_SET}) ({not_streaming}))"
    return _with_slowest(q, "turn_wait_seconds", slowest, by, window)


def _slowest_turns(basis: Basis, window: str) -> str:
    return _rate("turns_total", f'{SLOWEST}, basis="{basis}"', window)


def dead_air(q: float, basis: Basis, by: str = "", window: str = NOW) -> str:
    """It starts at a different moment in each basis, so the two share no percentile."""
    return _with_slowest(q, "dead_air_seconds", _slowest_turns(basis, window), by, window, f'basis="{basis}"')


def voice_to_voice(q: float, by: str = "", window: str = NOW) -> str:
    return _with_slowest(q, "voice_to_voice_seconds", _slowest_turns(Basis.VOICE, window), by, window)


def budget(basis: Basis) -> str:
    """For each upstream, and only while it has turns that this budget judges."""
    judged = rate("turns_total", f'basis="{basis}"', "upstream")
    return f"max by (upstream) (firstword_{_BUDGETS[basis]}{{{UPSTREAMS}}}) and {judged} > 0"


def mean_stage(stage: Stage, basis: Basis, verdict: Verdict) -> str:
    """Over all such turns, with or without that stage, so that the means add up. Every turn has `model`."""
    turns = f'basis="{basis}", verdict="{verdict}"'
    spent = rate("stage_seconds_sum", f'{turns}, stage="{stage}"')
    return ratio(f"({spent} or vector(0))", rate("stage_seconds_count", f'{turns}, stage="{Stage.MODEL}"'))


def turns_met(by: str = "", window: str = NOW) -> str:
    return share("turns_total", 'verdict="met"', by, window, among=JUDGED)


def unanswered_or_failed(by: str = "", window: str = NOW) -> str:
    return share("turns_total", SLOWEST, by, window, among=JUDGED)


def _all_turns(by: str, window: str) -> str:
    """With or without a verdict."""
    return _sum(" or ".join(_rate(metric, "", window) for metric in ("turns_not_known_total", "turns_total")), by)


def turns_not_known(by: str = "", window: str = NOW) -> str:
    return f"{rate('turns_not_known_total', '', by, window)} / on () group_left () ({_all_turns('', window)} > 0)"


def turns_with_timings(by: str) -> str:
    return ratio(rate("turns_total", f'basis="{Basis.VOICE}"', by), _all_turns(by, NOW))


def cut_off(by: str) -> str:
    return ratio(rate("turns_cut_off_total", by=by), rate("turns_total", f'basis="{Basis.VOICE}"', by))


def within_budget(by: str = "", window: str = NOW) -> str:
    return share("budget_requests_total", 'verdict="met"', by, window)


def failure_rate(by: str = "", window: str = NOW) -> str:
    return share("requests_total", FAILED, by, window)


def gauge(metric: str, by: str = "instance") -> str:
    return _sum(f"firstword_{metric}{{{REPLICAS}}}", by)


def state(metric: str, by: str, scope: str) -> str:
    """For a gauge that is 0 or 1. It is 1 if any replica said so in the window, so a wide chart skips no spell."""
    return f"max by ({by}) (max_over_time(firstword_{metric}{{{scope}}}[{NOW}]))"


def shadow_first_phrase(q: float) -> str:
    """Of each side, with its failures as the slowest."""
    rates = _rate("shadow_failures_total", "", NOW, scope="")
    failed = f'label_replace({rates}, "outcome", "failed", "", "")'  # or `or` would take it for the histogram's own
    return _with_slowest(q, "shadow_first_phrase_seconds", failed, "shadow, side", NOW, scope="")


def shadow_failures() -> str:
    failed, timed = (
        rate(f"shadow_{name}", by="shadow, side", scope="") for name in ("failures_total", "first_phrase_seconds_count")
    )
    return ratio(failed, f"({failed} + {timed})")


def shadow_tools(matches: str) -> str:
    alike, every = (rate("shadow_tool_calls_total", only, "shadow", scope="") for only in (f'match=~"{matches}"', ""))
    return ratio(alike, every)
