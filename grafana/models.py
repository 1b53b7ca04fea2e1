"""Which model keeps them waiting, and why?"""

from typing import Any

from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana import queries as q
from grafana.panels import (
    BASES,
    DEAD_AIR,
    HIGH_IS_GOOD,
    LATENCY,
    LOW_IS_GOOD,
    TURN_WAIT,
    VOICE_TO_VOICE,
    Column,
    all_bad,
    board,
    chart,
    colored,
    comparison,
)

_BY, _EACH = "upstream, model", "{{upstream}}: {{model}}"
_ANY_AGENT = 'upstream=~"$upstream", model=~"$model"'


def _cache_hits(window: str = q.NOW) -> str:
    return q.ratio(*(q.rate("tokens_total", f'kind="{kind}"', _BY, window) for kind in ("cached", "prompt")))


def _median(histogram: str, window: str = q.NOW) -> str:
    return q.quantile(0.5, histogram, by=_BY, window=window)


def _shadows() -> list[Any]:
    whatever = "It covers every shadow, whichever upstream, model or agent is chosen, and is empty without one."
    return [
        chart(
            "Shadow: first phrase",
            {f"{{{{shadow}}}}, {{{{side}}}}, p{p}": q.shadow_first_phrase(p / 100) for p in (50, 95)},
            "s",
            about="The same requests, sent to the original and to the candidate: from sending one to its first phrase, "
            f"or else its tool call. Failures count as infinitely slow, and are drawn at 60 s. {whatever}",
            if_bad="run firstword compare --shadow NAME, which says whether a difference is more than chance.",
        ),
        chart(
            "Shadow: failures and tools",
            {
                "{{shadow}}, {{side}} failed": q.shadow_failures(),
                "{{shadow}}, same tool": q.shadow_tools("same|other_arguments"),
                "{{shadow}}, same arguments too": q.shadow_tools("same"),
            },
            "percentunit",
            about="Each side's share of requests that failed or stalled. And of the requests in which either side "
            f"called a tool, the share in which both called the same. {whatever}",
            if_bad="if the candidate always fails, the proxy's log says why: check its model, key and set.",
        ),
        chart(
            "Shadow: sent, skipped and dropped",
            {"{{shadow}}, {{result}}": q.per_minute("shadow_requests_total", by="shadow, result", scope="") + " > 0"},
            "reqpm",
            stack=True,
            about=f"Requests that were chosen for a shadow, by what came of them. {whatever}",
            if_bad="for rate_limited or too_many, lower the shadow's share. For busy, add a replica.",
        ),
    ]


def _costs() -> list[Any]:
    by = f"{_BY}, spent_on"
    return [
        chart(
            "Cost an hour",
            {f"{_EACH}, {{{{spent_on}}}}": f"3600 * {q.rate('cost_usd_total', by=by)} > 0"},
            "currencyUSD",
            stack=True,
            about="What replies, lost races and shadows cost, at the present pace. Races are estimated. Requests that "
            "could not be priced are left out, so read it with the panel beside it.",
            if_bad="the page's Models and cost view shows which agents and calls it goes on.",
        ),
        chart(
            "Requests that could not be priced",
            {f"{_EACH}, {{{{reason}}}}": q.per_minute("unpriced_requests_total", by=f"{_BY}, reason") + " > 0"},
            "reqpm",
            stack=True,
            about="Their cost is not known, and is not in Cost an hour. Empty when there are none.",
            if_bad="for no_price, set prices. For no_usage, have the agent ask for usage; barge-ins report none.",
        ),
    ]


def models() -> Dashboard:
    side_by_side = comparison(
        "Side by side",
        [
            Column("Traffic", q.per_minute("requests_total", by=_BY, window=q.RANGE) + " > 0", "reqpm"),
            Column("Turns on time", q.turns_met(_BY, q.RANGE), "percentunit", HIGH_IS_GOOD),
            *(Column(f"Turn wait p{p}", q.turn_wait(p / 100, _BY, q.RANGE), "s", TURN_WAIT) for p in (50, 95)),
            Column("Voice to voice p95", q.voice_to_voice(0.95, _BY, q.RANGE), "s", VOICE_TO_VOICE),
            *(
                Column(f"Dead air p95 {name}", q.dead_air(0.95, basis, _BY, q.RANGE), "s", DEAD_AIR[basis])
                for basis, name in BASES.items()
            ),
            Column("Unanswered or failed", q.unanswered_or_failed(_BY, q.RANGE), "percentunit", LOW_IS_GOOD),
            *(Column(f"Answer p{p}", q.first("answer", p / 100, _BY, q.RANGE), "s", LATENCY) for p in (50, 95, 99)),
            Column("p95 with failures", q.answer_with_failures(0.95, _BY, q.RANGE), "s", LATENCY),
            Column("Within budget", q.within_budget(_BY, q.RANGE), "percentunit", HIGH_IS_GOOD),
            Column("Failures", q.failure_rate(_BY, q.RANGE), "percentunit", LOW_IS_GOOD),
            Column("Reasoning", _median("reasoning_duration_seconds", q.RANGE), "s"),
            Column("Tool call", q.first("tool_call", 0.5, _BY, q.RANGE), "s"),
            Column("Total time", _median("request_duration_seconds", q.RANGE), "s"),
            Column("Prompt tokens", _median("prompt_tokens", q.RANGE), "short"),
            Column("Cached", _cache_hits(q.RANGE), "percentunit"),
        ],
        about="Over the time range. A turn belongs to the model of its first request, and unanswered and failed "
        "turns count as infinitely slow. The columns from Answer p50 on are of requests. Answer runs from the "
        "agent's whole request to the first answer, and leaves failures out. Reasoning, tool call, total time and "
        "prompt tokens are medians.",
        if_bad="compare prompt sizes before you blame a model, then time the candidates with firstword probe.",
    )
    causes = [
        chart(
            "First answer, p95 with failures",
            {_EACH: q.answer_with_failures(0.95, _BY)},
            "s",
            limits=LATENCY,
            about="From the agent's whole request to the first answer. Failures count as infinitely slow: 60 s.",
            if_bad="see whether prompt size or cache hits, beside this, moved at the same time.",
        ),
        chart(
            "Prompt size, p50",
            {_EACH: _median("prompt_tokens")},
            "suffix: tokens",
            about="As the provider reported it. Empty unless agents ask for usage.",
            if_bad="move reference text behind a tool, and trim the history.",
        ),
        chart(
            "Cache hits",
            {_EACH: _cache_hits()},
            "percentunit",
            about="The share of prompt tokens that the provider had cached.",
            if_bad="keep the start of the prompt fixed: no clock in the system prompt, and tools in one order.",
        ),
    ]
    phases = [
        chart(
            "Reasoning time, p50",
            {_EACH: _median("reasoning_duration_seconds")},
            "s",
            about="From the first reasoning to the first answer. Reasoning that is not streamed cannot be timed.",
            if_bad="lower reasoning_effort, or use a model that does not reason.",
        ),
        chart(
            "First tool call, p50",
            {_EACH: q.first("tool_call", 0.5, _BY)},
            "s",
            about="From the agent's whole request to the first piece of a tool call. Failures are left out.",
            if_bad="offer fewer tools, and have the agent say something while one runs.",
        ),
        chart(
            "Total response time, p95",
            {_EACH: q.quantile(0.95, "request_duration_seconds", by=_BY)},
            "s",
            about="From the agent's whole request to its end, whatever the outcome. Speech starts before this.",
            if_bad="ask for shorter replies. It matters most where a tool call must finish.",
        ),
    ]
    details = [
        all_bad(
            chart(
                "Escapes by place",
                {"{{place}}, {{action}}": q.per_minute("escapes_total", by="place, action") + " > 0"},
                "suffix: a minute",
                stack=True,
                about="Characters that reached the proxy as \\uXXXX inside a message. Empty when there are none.",
                if_bad="use json.dumps(..., ensure_ascii=False) in tools. 'left' means that repair is off.",
            )
        ),
        all_bad(
            chart(
                "Providers' errors",
                {
                    "{{upstream}}: {{status}}": q.per_minute(
                        "upstream_responses_total", 'status!~"[123].."', "upstream, status"
                    )
                    + " > 0"
                },
                "reqpm",
                stack=True,
                about="Replies with a status of 400 or more. Empty when there are none.",
                if_bad="429 is a quota, 402 is credit, and 401 is a key. A backup elsewhere covers those and 5xx.",
            )
        ),
        chart(
            "Longest gap, p99",
            {_EACH: q.quantile(0.99, "longest_gap_seconds", by=_BY)},
            "s",
            about="Each reply's longest silence after its first answer.",
            if_bad="callers hear speech break off. Tell the provider, or set timeouts.stall.",
        ),
    ]
    prompts = [
        chart(
            "Prompt by part",
            {"{{part}}": f"{q.rate('prompt_bytes_total', by='part')} / scalar({q.rate('requests_total')}) > 0"},
            "decbytes",
            stack=True,
            about="The mean size of each part of a request's prompt.",
            if_bad="cut the largest part first. firstword report names the tools that are never called.",
        ),
        chart(
            "Callers' scripts",
            {"{{script}}": q.per_minute("script_requests_total", by="script")},
            "reqpm",
            stack=True,
            about="Requests by the writing system of the caller's words, which is not always their language.",
            if_bad="firstword report compares languages at equal prompt size.",
        ),
    ]
    backups = [
        colored(
            chart(
                "Races, wins and rescues",
                {
                    "raced": q.per_minute("backups_total", 'reason="slow", result!="capped"'),
                    "won by the backup": q.per_minute("backups_total", 'reason="slow", result="won"'),
                    "not raced: max_share": q.per_minute("backups_total", 'reason="slow", result="capped"'),
                    "failures rescued": q.per_minute("backups_total", 'reason="failover", result="won"'),
                    "failures not rescued": q.per_minute("backups_total", 'reason="failover", result!="won"'),
                },
                "reqpm",
                about="What the backup did. All zero where none is set. Besides max_share, overload and a failing "
                "backup also hold races back.",
                if_bad="many races with few wins only cost money: raise the backup's after.",
            ),
            **{
                "raced": "gray",
                "won by the backup": "blue",
                "not raced: max_share": "yellow",
                "failures rescued": "orange",
                "failures not rescued": "red",
            },
        ),
        all_bad(
            chart(
                "Extra requests",
                {"{{cause}}": q.per_minute("extra_requests_total", by="cause") + " > 0"},
                "reqpm",
                stack=True,
                about="Requests that were sent to the backup, by why. Each may be billed. Empty when there are none.",
                if_bad="refused means that the primary turns down the account or the model: check its credit and key.",
            )
        ),
        all_bad(
            chart(
                "Failed attempts",
                {"{{upstream}}: {{model}} as {{role}}": q.share("attempts_total", q.FAILED, f"{_BY}, role")},
                "percentunit",
                about="Trips that failed, against the provider that failed, rescued or not. Empty without a backup.",
                if_bad="callers may not notice yet. Mend the primary before the backup fails too.",
            )
        ),
        all_bad(
            chart(
                "Outages",
                {
                    f"{_EACH} is down": q.state("primary_down", _BY, _ANY_AGENT),
                    f"{_EACH}, its backup is failing": q.state("backup_failing", _BY, _ANY_AGENT),
                },
                "bool_yes_no",
                about="Whether any replica finds that a model hangs, or that its backup is failing. It covers all "
                "agents, and changes only when requests are made. Empty without a backup.",
                if_bad="the proxy returns to a primary by itself. For a backup, check its model, key and quota.",
            )
        ),
    ]
    speech = chart(
        "First phrase beside first audio, p50",
        {f"{_EACH}, first {mark}": q.first(mark, 0.5, _BY) for mark in ("phrase", "audio")},
        "s",
        about="First phrase (a cascade) runs from the agent's whole request to a sentence that can be spoken: it "
        "leaves out turn detection, speech recognition and speech synthesis. First audio (speech to speech) runs "
        "from the provider's speech_stopped event, or response.create, to the first audio: it leaves out only the "
        "silence that ends the turn. Both leave out the phone network, and failures.",
        if_bad="add your recogniser's and synthesiser's delays to first phrase before you compare the two.",
    )
    rows = [side_by_side], _shadows(), _costs(), [speech], causes, phases, prompts, details, backups
    return board("Models", "Upstreams and models side by side.", *rows)
