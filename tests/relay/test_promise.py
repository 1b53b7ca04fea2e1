"""No caller is left hanging: the backup's promise, over random troubles on a simulated clock."""

import random
from itertools import pairwise

import pytest

from tests.relay.published import cost_of_the_promise
from tests.relay.races import NEVER, Races, Reply, arrivals

TROUBLE_ENDS, TRAFFIC_ENDS = 90, 120  # seconds
SLACK = 0.001


class Weather:
    """A provider that goes from one kind of spell to another. Its pauses are never longer than `usual`."""

    def __init__(self, draw, troubles, calms_at):
        self._draw, self._calms_at = draw, calms_at
        self.usual = draw.choice([0.2, 0.4, 0.4, 1.5, 4])
        self._thinks = draw.choice([0, 0, 3, 40])  # chunks of reasoning before the answer
        self._spell = draw.choice([0.5, 3, 15, 200])  # the shortest flap
        kinds = draw.sample(troubles, draw.randint(1, 3))
        self._spells = [(draw.choice(kinds), draw.choice([0, 0.05, 0.5, 1, 1])) for _ in range(64)]

    @property
    def patience(self):
        """As docs/internals/rules.md gives it."""
        return max(2, 4 * self.usual)

    def __call__(self, now):
        trouble, share = self._spells[int(now / self._spell) % len(self._spells)]
        outputs, at = [], 0.0
        for _ in range(self._thinks + 1):
            outputs.append(at := at + self.usual * self._draw.uniform(0.3, 1))
        if now >= self._calms_at or self._draw.random() >= share:
            return Reply(outputs[-1], reasons=tuple(outputs[:-1]))
        if trouble == "hangs":
            return Reply()
        if trouble == "hangs in thought":
            return Reply(reasons=tuple(outputs[: self._draw.randint(1, len(outputs))]))
        return Reply(self._draw.choice([0.01, outputs[0]]), trouble)


def played(seed):
    draw = random.Random(seed)
    primary = Weather(draw, ["hangs", "hangs in thought", 400, 402, 429, 500], NEVER)
    backup = Weather(draw, ["hangs", "hangs in thought", 429, 500], draw.choice([0, TROUBLE_ENDS, TROUBLE_ENDS]))
    races = Races(primary, backup, after=draw.choice([None, 0.7]), max_share=draw.choice([0, 0.2, 1]))
    return primary, races.play(arrivals(draw, draw.choice([0.1, 0.5, 1.5]), TRAFFIC_ENDS), until=3000)


def first_hang(attempt, patience):
    """When it had first been silent for that long."""
    outputs = [attempt.began, *attempt.outputs] + ([NEVER] if attempt.reply.ends == NEVER else [])
    return next((since + patience for since, then in pairwise(outputs) if then - since > patience), NEVER)


@pytest.mark.parametrize("seeds", [range(50), pytest.param(range(50, 1000), marks=pytest.mark.slow)], ids=str)
def test_every_request_whose_output_stops_gets_the_backup_and_none_waits_for_ever(seeds):
    covered = 0
    for seed in seeds:
        primary, races = played(seed)
        for asked in races.everyone:
            first, *backups = asked.tries
            due = first_hang(first, primary.patience) + SLACK
            if asked.ended > due:
                covered += 1
                assert backups and backups[0].began <= due, (seed, asked)
            assert asked.ended < NEVER, (seed, asked)
            assert asked.wait < NEVER or first.reply.status != 200, (seed, asked)
            if first.reply.status == 400 and asked.winner is first:
                assert asked.ended == first.began + first.reply.ends, (seed, asked)
    assert covered > 100


@pytest.mark.parametrize("seed", range(5))
def test_the_earliest_answer_is_the_one_that_the_agent_gets(seed):
    for asked in played(seed)[1].everyone:
        answers = [each.began + each.reply.ends for each in asked.tries if each.reply.status == 200]
        if asked.wait < NEVER:
            assert asked.ended == min(answers)


@pytest.mark.parametrize("pause", [0.05, 1.9])
def test_a_minute_of_reasoning_is_no_hang(pause):
    thoughtful = Reply(60, reasons=tuple(pause * n for n in range(1, int(60 / pause) + 1)))
    races = Races(lambda now: thoughtful, lambda now: Reply(0.3)).play([0, 1, 2], until=100)
    assert (races.extra(), races.changes) == (0, [])


def test_a_primary_that_was_only_slow_still_wins():
    (asked,) = Races(lambda now: Reply(3), lambda now: Reply(1.5)).play([0], until=10).everyone
    assert [each.cause for each in asked.tries] == [None, "hung"]
    assert (asked.winner, asked.wait) == (asked.tries[0], 3)


def test_on_real_providers_times_the_promise_costs_nothing_where_they_are_steady():
    costs = cost_of_the_promise()
    assert len(costs) == 19
    assert {name for name, cost in costs.items() if cost.extra} == {"replicate_70b", "together_13b"}
    assert sum(cost.extra for cost in costs.values()) < 0.015 * sum(cost.requests for cost in costs.values())
