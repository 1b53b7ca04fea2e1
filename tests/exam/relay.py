"""One request through the proxy, as the fields of its measurement. Requests must come in the order of their starts."""

from heapq import heappop, heappush

from tests.exam import provider
from tests.exam.cache import PrefixCache
from tests.exam.world import around

MS_PER_TOKEN = 9  # of output
MAX_RACED, MOST_RACES_SAVED = 0.2, 10  # as in docs/internals/rules.md
USAGE = ("prompt_tokens", "cached_tokens", "completion_tokens", "reasoning_tokens")


class Relay:
    def __init__(self, world):
        self.world, self.cache = world, PrefixCache()
        self.open_until, self.races = [], 1.0

    def send(self, key, now, messages, reply, *, offset_ms, cancel_at=None):
        """`cancel_at` says, from the fields of the whole reply, when the caller interrupts it."""
        while self.open_until and self.open_until[0] <= now:
            heappop(self.open_until)
        tokens = sum(message.tokens for message in messages)
        fields = {"in_flight": len(self.open_until), "request_bytes": 4 * tokens + 30 * len(messages)}
        fields |= self._set_out(key, now)
        awaited = reply.words or reply.tool  # a false start that failed would count as a failed turn
        if awaited and (failure := provider.failure(self.world, self.world.luck(key, "failure"))):
            fields |= failure | {"duration_ms": fields["proxy_lag_ms"] + failure["duration_ms"]}
            if failure["outcome"] == "connect_error":
                fields |= {"connection_reused": None, "connect_ms": None}
            else:
                fields["duration_ms"] += fields["connect_ms"] or 0
        else:
            fields |= self._usage(messages, tokens, now)
            fields |= self._answer(key, now, fields, reply, offset_ms)
            if cancel_at:
                fields = _cancelled(fields, cancel_at(fields))
        heappush(self.open_until, now + fields["duration_ms"])
        return fields if self.world.reports_usage else fields | dict.fromkeys(USAGE)

    def _set_out(self, key, now):
        world, draw = self.world, self.world.luck(key, "proxy")
        overloaded = world.overload[0] <= now < world.overload[1]
        lag = around(draw, 0.6 + world.lag_ms * overloaded, 0.4)
        connect, is_new = around(draw, world.connect_ms, 0.25), draw.random() < world.new_connection_share
        return {
            "proxy_lag_ms": lag,
            "overhead_ms": lag / 2,
            "connection_reused": not is_new,
            "connect_ms": connect if is_new else None,
        }

    def _usage(self, messages, tokens, now):
        cached = self.cache.read(messages, now) if self.world.caches else 0
        kept = min(1, self.world.most_tokens / tokens)
        return {"prompt_tokens": round(tokens * kept), "cached_tokens": round(cached * kept)}

    def _answer(self, key, now, fields, reply, offset_ms):
        world = self.world

        def attempt(role, sent):
            draw = world.luck(key, role)
            sizes = fields["prompt_tokens"], fields["cached_tokens"]
            waited = max(30, offset_ms + provider.first_token_ms(world, draw, now, fields["in_flight"], *sizes))
            return _marks(world, draw, sent, sent + waited, reply) | {"served_model": provider.served_model(world, now)}

        primary = attempt("primary", fields["proxy_lag_ms"] + (fields["connect_ms"] or 0))
        if (after := world.backup_after_ms) is None:
            return primary
        self.races = min(MOST_RACES_SAVED, self.races + MAX_RACED)
        if primary["first_answer_ms"] <= after or self.races < 1:
            return primary | {"attempts": [_attempt("primary", fields["overhead_ms"], primary, primary)]}
        self.races -= 1
        backup = attempt("backup", max(after, fields["proxy_lag_ms"]))
        winner = min(primary, backup, key=lambda marks: marks["first_answer_ms"])
        attempts = [
            _attempt("primary", fields["overhead_ms"], primary, winner),
            _attempt("backup", after, backup, winner),
        ]
        connection = {"connection_reused": True, "connect_ms": None} if winner is backup else {}
        return winner | connection | {"backup": "slow", "attempts": attempts}


def _marks(world, draw, sent, first_token, reply):
    pace = around(draw, MS_PER_TOKEN, 0.12)
    reasoning = round(around(draw, world.reasoning_tokens, 0.5))
    sentence = min(around(draw, world.first_sentence_ms, 0.35), world.most_first_sentence_ms)
    end = answer = first_token + reasoning * pace
    headers = min(first_token, sent + around(draw, 60, 0.2))
    marks = {"outcome": "ok", "status": 200, "headers_ms": headers, "first_chunk_ms": answer, "first_answer_ms": answer}
    if reasoning and world.streams_reasoning:
        marks |= {"first_chunk_ms": first_token, "first_reasoning_ms": first_token}
    if reply.words:
        marks |= {"first_content_ms": answer, "first_phrase_ms": answer + sentence, "speech_ms": reply.speech_ms}
        end += sentence + (0 if reply.tool else reply.tokens * pace)
    if reply.tool:
        marks |= {"first_tool_call_ms": end, "tools_called": (reply.tool,)}
        marks["tool_call_done_ms"] = end = end + reply.tokens * pace
    written = reply.tokens + (round(sentence / pace) if reply.words else 0)
    return marks | {
        "duration_ms": end + 2,
        "finish_reason": "tool_calls" if reply.tool else "stop",
        "completion_tokens": written + reasoning,
        "reasoning_tokens": reasoning,
    }


def _attempt(role, start, marks, winner):
    won = marks is winner
    return {
        "role": role,
        "upstream": "main",
        "model": "m",
        "start_ms": start,
        "status": 200 if marks["headers_ms"] <= winner["first_answer_ms"] else None,
        "first_answer_ms": marks["first_answer_ms"] if won else None,
        "outcome": "ok" if won else "beaten",
        "used": won,
    }


def _cancelled(fields, at):
    """Usage comes at the end of a stream, so it is lost too."""
    if at >= fields["duration_ms"]:
        return fields
    marks = [name for name in fields if name.startswith("first_") or name in ("headers_ms", "connect_ms")]
    lost = [*USAGE, "finish_reason", *(name for name in marks if (fields[name] or 0) > at)]
    if "first_answer_ms" in lost:
        lost += ["speech_ms", "served_model", "backup", "attempts"]
    kept = {name: value for name, value in fields.items() if name not in lost}
    return kept | {"outcome": "cancelled", "duration_ms": at}
