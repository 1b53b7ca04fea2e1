"""The backup's decisions: when to start it, and whose reply the agent gets. No I/O, and the clock is handed in.

An attempt has *hung* when it has had no output for longer than its model's patience. The first rule that fits wins:

    the primary turned down the request itself    the agent gets that error
    an attempt has answered                       the agent gets the earliest answer
    the primary has hung, failed, or is down      start the backup
    `after` has passed                            start the backup, within max_share
    every attempt has failed                      the agent gets the primary's error
    every attempt has hung or failed              start the backup again

A backup that is failing is started only once a second, but a request that has hung always gets it once.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from proxy.config.settings import Backup
from proxy.model.enums import BackupCause
from proxy.relay.outage import TRY_BACKUP_EVERY, ModelHealth, Standing

_SAVED_UP = 50  # requests' worth of races
_WORTH_ANOTHER_TRY = (408, 429, 498)  # the last is Groq's, when it has no capacity
_BACK_OFF = 0.25  # of the wait so far, between tries: about 25 in ten minutes


def is_final(status: int | None) -> bool:
    """Whether the same request to the same model would only get the same status."""
    return 300 <= (status or 0) < 500 and status not in _WORTH_ANOTHER_TRY


class Progress(NamedTuple):
    """How one attempt stands."""

    status: int | None = None
    answered_at: float | None = None
    failed: bool = False
    cannot_wait: bool = False  # its reply can be neither held nor watched any longer
    reasoned_at: float | None = None  # its latest reasoning
    refused: bool = False  # over the account or the model, and not the request

    @property
    def is_ready(self) -> bool:
        return bool(self.answered_at or self.cannot_wait) and not self.failed

    @property
    def failed_for_good(self) -> bool:
        return self.failed and is_final(self.status)


class KeepWaiting(NamedTuple):
    seconds: float | None = None  # None: until an attempt's progress changes


class StartBackup(NamedTuple):
    cause: BackupCause


class Choose(NamedTuple):
    attempt: int


Decision = KeepWaiting | StartBackup | Choose


class HedgeBudget:
    """Each request earns max_share of a race, and a race spends one."""

    def __init__(self) -> None:
        self._races = 1.0

    def earn(self, max_share: float) -> None:
        self._races = min(self._races + max_share, max(1 + max_share, max_share * _SAVED_UP)) if max_share else 0

    def spend(self) -> bool:
        if self._races < 1 - 1e-9:
            return False
        self._races -= 1
        return True


@dataclass(slots=True)
class _Silence:
    """Of one attempt, until its answer."""

    model: ModelHealth
    began: float
    since: float
    longest: float = 0.0
    reasoned_at: float | None = None
    has_hung: bool = False  # at any time
    is_over: bool = False

    @property
    def hangs_at(self) -> float:
        return self.since + self.model.patience

    def end(self, now: float) -> None:
        self.longest, self.since = max(self.longest, now - self.since), now


class BackupPolicy:
    """For one request. Ask it again when progress or the standing changes, or the time that it named has passed."""

    def __init__(
        self,
        backup: Backup,
        budget: HedgeBudget,
        standing: Standing,
        clock: Callable[[], float],
        *,
        is_another: bool = False,
        may_race: bool = True,
        callers_clock: Callable[[], float] | None = None,
    ) -> None:
        """`is_another` says that the backup is another upstream or model.

        `clock` may stand still while the relay does. The caller's does not, and a race is due by that one.
        """
        self.cause: BackupCause | None = None  # why the backup was first called for, even if it was not started
        self.standing = standing
        self._budget = budget
        self._clock = clock
        self._callers_clock = callers_clock or clock
        self._is_another = is_another
        self._may_race = may_race
        self._silences = [_Silence(standing.primary, now := clock(), now)]
        self._race_at = self._callers_clock() + backup.after if backup.after else None
        budget.earn(backup.max_share)
        standing.primary.asked()

    def decide(self, attempts: Sequence[Progress]) -> Decision:
        """The primary comes first."""
        self.observe(attempts)
        primary, now = attempts[0], self._clock()
        if primary.failed_for_good and not (primary.refused and self._is_another):
            return Choose(0)
        if ready := [number for number, each in enumerate(attempts) if each.is_ready]:
            return Choose(min(ready, key=lambda number: attempts[number].answered_at or math.inf))
        if len(self._silences) == 1:
            cause = self._first_try(primary, now)
        else:
            cause = BackupCause.HUNG if self._next_try_at(attempts) <= now else None
        if cause:
            self._silences.append(_Silence(self.standing.backup, now, now))
            self.standing.ask_backup(now)
            return StartBackup(cause)
        if all(each.failed for each in attempts):
            return Choose(0)
        return self._wait(attempts, now)

    def observe(self, attempts: Sequence[Progress]) -> None:
        """Tells the standing what these show."""
        now = self._clock()
        for attempt, silence in zip(attempts, self._silences, strict=False):
            if silence.is_over:
                continue
            if attempt.reasoned_at != silence.reasoned_at:
                silence.reasoned_at = attempt.reasoned_at
                silence.end(now)
            if attempt.is_ready:
                silence.end(now)
                silence.is_over = True
                self.standing.answered(silence.model, now, silence.longest)
            elif attempt.failed:
                silence.is_over = True
                if silence.model is self.standing.backup and not silence.has_hung and _is_its_own(attempt, attempts[0]):
                    self.standing.let_down(silence.model, silence.began)
            elif silence.hangs_at <= now and not silence.has_hung:
                silence.has_hung = True
                self.standing.let_down(silence.model, silence.began)

    def until_primary_hangs(self) -> float | None:
        silence = self._silences[0]
        return None if silence.has_hung else silence.hangs_at - self._clock()

    def keeps_primary(self) -> bool:
        """Whether a primary that lost is left running. Only its answer can show that it is back, or was merely slow."""
        standing = self.standing
        return (
            standing.primary.is_in_doubt and not self._silences[0].is_over and standing.may_try_primary(self._clock())
        )

    def _first_try(self, primary: Progress, now: float) -> BackupCause | None:
        is_free = self.standing.backup_free_at <= now
        if primary.failed:
            self.cause, may_start = BackupCause.FAILED, is_free
        elif self._silences[0].hangs_at <= now:
            self.cause, may_start = BackupCause.HUNG, True
        elif self.standing.primary.is_down and primary.reasoned_at is None:
            self.cause, may_start = BackupCause.DOWN, is_free
        elif self._race_at is not None and self._race_at <= self._callers_clock():
            self._race_at = None
            self.cause, may_start = BackupCause.SLOW, self._may_race and is_free and self._budget.spend()
        else:
            return None
        return self.cause if may_start else None

    def _next_try_at(self, attempts: Sequence[Progress]) -> float:
        """Once nothing is on its way. Never, if the agent can be given an error, or the backup's would only recur."""
        if all(each.failed for each in attempts) or any(each.failed_for_good for each in attempts[1:]):
            return math.inf
        first, latest = self._silences[0].began, self._silences[-1].began
        rested_at = latest + max(TRY_BACKUP_EVERY, _BACK_OFF * (latest - first))
        hang_at = (silence.hangs_at for silence in self._silences if not silence.is_over)
        return max(rested_at, self.standing.backup_free_at, *hang_at)

    def _wait(self, attempts: Sequence[Progress], now: float) -> KeepWaiting:
        waits = [silence.hangs_at - now for silence in self._silences if silence.hangs_at > now and not silence.is_over]
        if len(self._silences) > 1:
            waits.append(self._next_try_at(attempts) - now)
        elif self._race_at is not None and not self.cause:
            waits.append(self._race_at - self._callers_clock())
        soonest = min(waits, default=math.inf)
        return KeepWaiting(soonest if soonest < math.inf else None)


def _is_its_own(backup: Progress, primary: Progress) -> bool:
    """Whether a backup's failure would meet other requests too, and is not down to this one or its agent's key."""
    return not backup.failed_for_good or (backup.refused and not primary.refused)
