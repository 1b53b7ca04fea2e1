"""Are callers kept waiting?"""

from typing import Any

from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana import queries as q
from grafana.latency_budget import latency_budget
from grafana.panels import (
    BASES,
    DEAD_AIR,
    HIGH_IS_GOOD,
    LATENCY,
    LOW_IS_GOOD,
    PLAIN,
    TURN_WAIT,
    Column,
    all_bad,
    board,
    by_outcome,
    chart,
    colored,
    figure,
    figures,
    heat_map,
    with_budget,
)
from proxy.model.enums import Basis

_ANSWER = "From the agent's whole request to the first text, audio or tool call"
_WAIT = "From a turn's first request to its first phrase, across tool calls and retries"
_SLOWEST = "Unanswered and failed turns count as infinitely slow"


def _dead_air(percentile: int, if_bad: str) -> Any:
    return figures(
        f"Dead air, p{percentile}",
        [
            Column(name, q.dead_air(percentile / 100, basis, window=q.RANGE), "s", DEAD_AIR[basis])
            for basis, name in BASES.items()
        ],
        about="A turn's longest silence, over the time range. With timings, it is what the caller heard. Without, "
        f"it is the turn wait, or a later silence that is estimated from the length of what was said. {_SLOWEST}.",
        if_bad=if_bad,
    )


def overview() -> Dashboard:
    turn_figures = [
        figure(
            "Turns on time",
            q.turns_met(window=q.RANGE),
            "percentunit",
            HIGH_IS_GOOD,
            about="Turns that were on time and had no later silence over stall_after, over the time range. On time "
            "is voice to voice within voice_budget or, without timings, a first phrase within turn_budget. A turn is "
            "the caller's words and the reply. Those whose verdict is unknown are left out.",
            if_bad="see Verdicts, then the stages of late turns, below.",
        ),
        _dead_air(50, if_bad="most turns are slow. See the stages of late turns, below."),
        _dead_air(
            95,
            if_bad="'over 60 s' means that more than 5% were unanswered or failed. Far above voice to voice, or turn "
            "wait without timings, a slow tool follows 'One moment.' See Tool time.",
        ),
        figures(
            "Turn wait",
            [Column(f"p{p}", q.turn_wait(p / 100, window=q.RANGE), "s", TURN_WAIT) for p in (50, 95)],
            about=f"{_WAIT}, over the time range. {_SLOWEST}.",
            if_bad="compare it with first chunk, first content and first phrase, below, and look at Tool time.",
        ),
        figure(
            "Unanswered or failed",
            q.unanswered_or_failed(window=q.RANGE),
            "percentunit",
            LOW_IS_GOOD,
            about="Turns in which the caller spoke again or left after the budget had passed in silence, or that "
            "ended in a failure, over the time range. Those whose verdict is unknown are left out.",
            if_bad="see Failures by kind and Tool time, then run firstword report on the records. With timings, a "
            "reply that was written but never heard counts too, so check speech synthesis.",
        ),
        figure(
            "Turns not known",
            q.turns_not_known(window=q.RANGE),
            "percentunit",
            LOW_IS_GOOD,
            about="The share of all turns that could not be judged, over the time range. The figures beside this "
            "leave them out, so trust those only while this is low.",
            if_bad="see Turns not known, by reason.",
        ),
    ]
    request_figures = [
        figure(
            "Within budget",
            q.within_budget(window=q.RANGE),
            "percentunit",
            HIGH_IS_GOOD,
            about="Streamed replies whose first answer met the budget, over the time range. Failures count against it.",
            if_bad="open Models to see which model is late.",
        ),
        figure(
            "First answer, p50",
            q.first("answer", 0.5, window=q.RANGE),
            "s",
            LATENCY,
            about=f"{_ANSWER}, over the time range. Failures are left out.",
            if_bad="most requests are slow. Shorten the prompt, turn reasoning off, or choose a faster model.",
        ),
        figure(
            "First answer, p95",
            q.first("answer", 0.95, window=q.RANGE),
            "s",
            LATENCY,
            about=f"{_ANSWER}, over the time range. Failures are left out.",
            if_bad="with a good p50, the provider has a slow tail. A backup cuts it.",
        ),
        figure(
            "p95 with failures",
            q.answer_with_failures(0.95, window=q.RANGE),
            "s",
            LATENCY,
            about=f"{_ANSWER}, with each failure counted as infinitely slow.",
            if_bad="'over 60 s' means that more than 5% of replies failed. See Failures by kind.",
        ),
        figure(
            "Failure rate",
            q.failure_rate(window=q.RANGE),
            "percentunit",
            LOW_IS_GOOD,
            about="Requests that ended in any outcome but ok or cancelled, over the time range.",
            if_bad="see Failures by kind, then the error field of the records.",
        ),
        figure(
            "Traffic",
            q.per_minute("requests_total", window=q.RANGE),
            "reqpm",
            PLAIN,
            about="Measured requests a minute, averaged over the time range.",
            if_bad="check that the agents' base_url points at the proxy.",
        ),
    ]
    waits = [
        with_budget(
            chart(
                "Turn wait and dead air",
                {
                    **{f"wait, p{p}": q.turn_wait(p / 100) for p in (50, 95)},
                    **{f"dead air {name}, p95": q.dead_air(0.95, basis) for basis, name in BASES.items()},
                    "turn_budget without timings, {{upstream}}": q.budget(Basis.MODEL),
                },
                "s",
                about=f"{_WAIT}, and the turn's longest silence. {_SLOWEST}, and are drawn at the top edge, 60 s. "
                "turn_budget judges only turns without timings, and is drawn only while there are some.",
                if_bad="far above first phrase, it is tools or retries. Have the agent speak while a tool runs.",
            )
        ),
        colored(
            chart(
                "Verdicts",
                {"{{verdict}}": q.per_minute("turns_total", by="verdict") + " > 0"},
                "suffix: a minute",
                stack=True,
                about="Turns by verdict. Each is counted once it has settled, as a rule when the next one is judged. "
                "unknown means that a tool was called and nothing followed.",
                if_bad="for late, see the stages of late turns. For unanswered, see Tool time and First answer. "
                "For failed, see Failures by kind. For unknown, add tools that end a call to ending_tools.",
            ),
            met="green",
            late="yellow",
            unanswered="orange",
            failed="red",
            unknown="gray",
        ),
        chart(
            "First chunk, first content and first phrase, p50",
            {f"first {mark}": q.first(mark, 0.5) for mark in ("chunk", "content", "phrase")},
            "s",
            about="From the agent's whole request to the first event of any kind (most gateways' time to first "
            "token), to the first text, and to the first sentence that can be spoken. Failures are left out.",
            if_bad="chunk to content is prompt reading and reasoning. Content to phrase is a long first sentence.",
        ),
    ]
    spread = [
        chart(
            "First answer",
            {
                "p50": q.first("answer", 0.5),
                "p95": q.first("answer", 0.95),
                "p95 with failures": q.answer_with_failures(0.95),
            },
            "s",
            limits=LATENCY,
            about=f"{_ANSWER}, against 500 ms and 1 s. A line at the top edge, 60 s, means that over 5% failed.",
            if_bad="if p50 rose too, look for a new prompt or model. If only p95 did, suspect the provider.",
        ),
        heat_map(
            "First answer, distribution",
            q.per_minute("time_to_first_answer_seconds_bucket", by="le"),
            about=f"{_ANSWER}: replies a minute in each band. Failures are left out.",
            if_bad="two bands are two populations, such as cache hits and misses. Choose one model or agent.",
        ),
        chart(
            "Within budget, by model",
            {"{{upstream}}: {{model}}": q.within_budget("upstream, model")},
            "percentunit",
            limits=HIGH_IS_GOOD,
            about="Streamed replies whose first answer met the budget. Failures count against it.",
            if_bad="open Models, and compare that model's prompt size, cache hits and reasoning.",
        ),
    ]
    trouble = [
        by_outcome(
            chart(
                "Outcomes",
                {"{{outcome}}": q.per_minute("requests_total", by="outcome") + " > 0"},
                "reqpm",
                stack=True,
                about="How requests ended. All but ok and cancelled are failures.",
                if_bad="see Failures by kind.",
            )
        ),
        by_outcome(
            chart(
                "Failures by kind",
                {"{{upstream}}: {{outcome}}": q.per_minute("requests_total", q.FAILED, "upstream, outcome") + " > 0"},
                "reqpm",
                stack=True,
                about="Failed requests. Empty when there are none.",
                if_bad="rejected is the proxy's doing: check client keys and limits. The rest are the provider's.",
            )
        ),
        colored(
            chart(
                "Barge-ins and stalls",
                {
                    "barge-ins": q.share("requests_total", 'outcome="cancelled"'),
                    "gave up waiting": q.share("requests_total", 'outcome="abandoned"'),
                    "stalls": q.ratio(q.rate("stalls_total"), q.rate("requests_total")),
                },
                "percentunit",
                about="Requests that the agent left while all was well, that it left during a silence, and replies "
                "that fell silent for longer than stall_after.",
                if_bad="barge-ins are normal. For stalls, set timeouts.stall so that the agent can recover.",
            ),
            **{"barge-ins": "gray", "gave up waiting": "yellow", "stalls": "red"},
        ),
    ]
    causes = [
        chart(
            "Tool time",
            {f"{{{{tool}}}}, p{p}": q.quantile(p / 100, "tool_seconds", by="tool", scope="") for p in (50, 95)},
            "s",
            about="From the end of a tool call to the request that brings its result. Tools that were called "
            "together share one time. It covers all traffic, whichever upstream, model or agent is chosen.",
            if_bad="make that tool faster, or have the agent speak while it runs.",
        ),
        colored(
            chart(
                "Turns not known, by reason",
                {"{{reason}}": q.turns_not_known("reason")},
                "percentunit",
                stack=True,
                about="The share of all turns that could not be judged. They are in no other figure of turns.",
                if_bad="requests_missing means that calls are spread over replicas: keep each call on one. For "
                "not_streamed, have the agent stream or post timings. For unwatched, see Lost measurements on the "
                "Proxy dashboard.",
            ),
            not_streamed="gray",
            requests_missing="orange",
            unwatched="red",
        ),
        all_bad(
            chart(
                "Findings",
                {"{{finding}}": f"({q.rate('findings_total', by='finding')} > 0) / scalar({q.rate('requests_total')})"},
                "percentunit",
                about="The share of requests with each finding of the audit. Empty when there are none.",
                if_bad="the proxy's live page and firstword report give each one's evidence and cure.",
            )
        ),
    ]
    rows = turn_figures, waits, request_figures, *latency_budget(), causes, spread, trouble
    return board("Overview", "Whether callers are kept waiting.", *rows)
