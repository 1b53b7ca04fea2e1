"""Simulated calls with a shadow. Each model's replies are drawn alike, and a stopwatch knows what either would give."""

import random
from typing import NamedTuple

from msgspec.structs import replace

from proxy.analysis.shadow_comparison import compare_shadow
from proxy.analysis.shadow_pairs import pairs_of
from proxy.model.enums import AttemptRole, BudgetVerdict, Outcome, ShadowResult
from proxy.model.record import AttemptRecord, Record
from proxy.model.shadow import ShadowRecord
from proxy.turns.grouping import calls_of
from tests.compare.traffic import time_at


class Model(NamedTuple):
    ms: float = 600  # to its first phrase, usually
    hindi_ms: float = 0  # more
    slow: float = 0.03  # the share of replies that take four times as long
    failing: float = 0.0
    hanging: float = 0.0
    wrong_tool: float = 0.0
    no_tool: float = 0.0
    other_arguments: float = 0.0
    speaks_first: bool = False  # before a tool
    usd: float | None = 0.001


class Calls(NamedTuple):
    count: int = 60
    tools: float = 0.25  # of turns
    tool_ms: float = 500
    barge_ins: float = 0.0  # of requests, at any time in their first 1.5 s
    backup_after: float | None = None
    hindi: float = 0.3


def _reply(draw, model, hard, language, wants_tool):
    ms = (model.ms + model.hindi_ms * (language == "hi")) * hard * draw.lognormvariate(0, 0.25)
    ms *= 4 if draw.random() < model.slow else 1
    if draw.random() < model.failing:
        return {"outcome": Outcome.HTTP_ERROR, "status": 500, "duration_ms": 40.0}
    if draw.random() < model.hanging:
        return {"outcome": Outcome.TIMEOUT, "duration_ms": 15_000.0}
    tokens = draw.randint(10, 60)
    usd = model.usd and model.usd * hard * (0.8 + tokens / 175)
    fields = {"outcome": Outcome.OK, "prompt_tokens": 900, "completion_tokens": tokens, "cost_usd": usd}
    spoken = {"first_content_ms": 0.8 * ms, "first_answer_ms": 0.8 * ms, "first_phrase_ms": ms, "speech_ms": 1500.0}
    if not wants_tool or draw.random() < model.no_tool:
        return fields | spoken | {"duration_ms": ms + 300}
    fields["tools_called"] = ("cancel" if draw.random() < model.wrong_tool else "book",)
    fields["tool_argument_hashes"] = (str(draw.random()) if draw.random() < model.other_arguments else "a",)
    done = ms + 100 if model.speaks_first else ms
    fields |= {"first_answer_ms": 0.8 * ms, "tool_call_done_ms": done, "duration_ms": done}
    return fields | spoken if model.speaks_first else fields


def _ready(reply):
    return reply.get("first_phrase_ms") or reply["duration_ms"]


def _as_the_agent_got_it(draw, reply, calls):
    if calls.backup_after and (reply["outcome"] is not Outcome.OK or _ready(reply) > calls.backup_after + 300):
        lost = reply["outcome"] is Outcome.HTTP_ERROR
        at = 340.0 if lost else calls.backup_after + 300
        tries = {"upstream": "main", "model": "m", "start_ms": 0, "status": 200, "first_answer_ms": None}
        end = {"end_ms": 40, "outcome": Outcome.HTTP_ERROR} if lost else {"end_ms": at, "outcome": Outcome.BEATEN}
        attempts = (
            AttemptRecord(role=AttemptRole.PRIMARY, used=False, **tries, **end),
            AttemptRecord(role=AttemptRole.BACKUP, used=True, outcome=Outcome.OK, **tries),
        )
        marks = {"first_answer_ms": at, "first_phrase_ms": at + 50, "duration_ms": at + 300}
        reply = {"outcome": Outcome.OK, "attempts": attempts, **marks}
    left_at = draw.uniform(0, 1500) if draw.random() < calls.barge_ins else 4000
    if left_at >= reply["duration_ms"] or (left_at == 4000 and _ready(reply) < left_at):
        return reply
    seen = {name: ms for name, ms in reply.items() if name.startswith("first_") and ms < left_at}
    outcome = Outcome.ABANDONED if left_at > 2000 else Outcome.CANCELLED
    budget = BudgetVerdict.LATE if left_at > 700 else None
    if "attempts" in reply:
        first, backup = reply["attempts"]
        seen["attempts"] = (replace(first, end_ms=min(first.end_ms, left_at)), backup)
    return seen | {"outcome": outcome, "duration_ms": left_at, "budget": budget}


def traffic(original, candidate, calls=Calls(), seed=0):  # noqa: B008
    """The real requests' records, and their shadows'."""
    draw, records, shadows = random.Random(seed), [], []
    for number in range(calls.count):
        language, call_hard = "hi" if draw.random() < calls.hindi else "en", draw.lognormvariate(0, 0.15)
        labels = {"call_id": f"c{number}", "language": language, "stream": True, "simulated": True, "shadow": "s"}
        now = 20_000 * number
        for turn in range(1, draw.randint(2, 8) + 1):
            wants_tool, more, retries = draw.random() < calls.tools, {}, 1
            while True:
                hard = call_hard * draw.lognormvariate(0, 0.1)
                real = _as_the_agent_got_it(draw, _reply(draw, original, hard, language, wants_tool), calls)
                own = labels | {"id": f"fw_{len(records)}", "time": time_at(now), "upstream": "main", "model": "m"}
                history = {"turn": turn, "history_bytes": 240 * turn, "shadow_result": ShadowResult.SENT}
                records.append(Record(**own, **real, **history, **more))
                own |= {"id": f"fw_s{len(records)}", "upstream": "other", "model": "n", "shadow_of": own["id"]}
                shadows.append(ShadowRecord(**own, **_reply(draw, candidate, hard, language, wants_tool)))
                now += real["duration_ms"]
                if real.get("tools_called"):
                    now, wants_tool, more = now + calls.tool_ms, False, {"tool_result_bytes": 90}
                elif real["outcome"] is Outcome.HTTP_ERROR and retries:
                    now, retries = now + 200, 0
                else:
                    break
            now += 12_000
    return records, shadows


def result_of(records, shadows):
    return compare_shadow("s", pairs_of("s", calls_of(records), {each.shadow_of: each for each in shadows}))


def compared(*arguments, **options):
    return result_of(*traffic(*arguments, **options))


def differences(result):
    """The ways in which it calls the candidate different, in any language too."""
    words = ("faster", "slower", "better", "worse", "different", "cheaper", "dearer")
    parts = (result, *result.by_language.values())
    return {word for each in parts for word in (each.verdict, each.reliability, each.tools, each.cost) if word in words}


ALIKE = {
    "steady": (Model(), Calls()),
    "a dozen calls": (Model(), Calls(count=12)),
    "barge-ins": (Model(), Calls(barge_ins=0.4)),
    "failures and retries": (Model(failing=0.08, hanging=0.03), Calls()),
    "a backup": (Model(failing=0.03, hanging=0.03), Calls(backup_after=500)),
    "unsure of its tools": (Model(wrong_tool=0.04, no_tool=0.04, other_arguments=0.3), Calls(tools=0.5)),
    "many calls, with all of these": (Model(failing=0.03, hanging=0.02), Calls(400, barge_ins=0.3, backup_after=700)),
}
