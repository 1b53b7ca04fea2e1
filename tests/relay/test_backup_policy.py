"""The backup's decisions as scripts, on a clock that the test moves."""

import pytest

from proxy.config.settings import Backup
from proxy.relay.backup import BackupPolicy, Choose, HedgeBudget, KeepWaiting, Progress, StartBackup
from proxy.relay.outage import Standing

WAITING, FAILED = Progress(), Progress(status=500, failed=True)


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


def policy_for(clock, budget=None, **backup):
    return BackupPolicy(Backup(**backup), budget or HedgeBudget(), Standing(), clock)


def test_a_slow_primary_is_raced_once_and_the_earlier_answer_wins(clock):
    policy = policy_for(clock, after=0.75)
    clock.now = 0.5
    assert policy.decide([WAITING]) == KeepWaiting(0.25)
    clock.now = 0.75
    assert policy.decide([WAITING]) == StartBackup("slow")
    assert policy.decide([WAITING, WAITING]) == KeepWaiting(1.25), "until the primary counts as hung"
    assert policy.decide([FAILED, WAITING]) == KeepWaiting(2.0)
    assert policy.decide([Progress(200, answered_at=2.0), Progress(200, answered_at=1.9)]) == Choose(1)
    assert policy.decide([FAILED, FAILED]) == Choose(0)


def test_a_race_that_the_budget_refuses_can_still_fail_over(clock):
    policy = policy_for(clock, after=1, max_share=0)
    clock.now = 1
    assert (policy.decide([WAITING]), policy.cause) == (KeepWaiting(1.0), "slow")
    assert (policy.decide([FAILED]), policy.cause) == (StartBackup("failed"), "failed")
    assert policy.decide([FAILED]) == Choose(0), "the backup could not be made"


@pytest.mark.parametrize(("status", "retried"), [(307, False), (400, False), (408, True), (429, True), (503, True)])
def test_only_the_providers_faults_fail_over(clock, status, retried):
    decision = policy_for(clock).decide([Progress(status, failed=True)])
    assert decision == (StartBackup("failed") if retried else Choose(0))


def test_a_reply_that_cannot_be_held_wins_without_an_answer(clock):
    assert policy_for(clock, after=1).decide([Progress(200, cannot_wait=True)]) == Choose(0)


def test_quiet_hours_save_up_only_a_few_races():
    budget = HedgeBudget()
    for _ in range(100_000):
        budget.earn(0.2)
    assert sum(budget.spend() for _ in range(100)) == 10
