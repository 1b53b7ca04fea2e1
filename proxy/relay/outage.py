"""What is known of a model and its backup, across requests. No I/O, and the times are handed in."""

from collections import deque
from collections.abc import Callable
from statistics import median

LEAST_PATIENCE = 2.0  # seconds
_FAR_LONGER = 4  # times the usual silence
_TRY_PRIMARY_EVERY, TRY_BACKUP_EVERY = 2.0, 1.0
_IN_DOUBT_AFTER = 3  # requests in a row that it did not answer


class ModelHealth:
    def __init__(self, down_after: int) -> None:
        self.patience = LEAST_PATIENCE  # an attempt that has no output for this long has hung
        self._down_after = down_after
        self._silences: deque[float] = deque(maxlen=21)  # the longest before each of its latest answers
        self._answered_at = float("-inf")
        self._asked = self._strikes = 0  # since the last answer

    @property
    def is_down(self) -> bool:
        return self._strikes >= self._down_after

    @property
    def is_in_doubt(self) -> bool:
        return self._strikes > 0 or self._asked > _IN_DOUBT_AFTER

    @property
    def has_answered(self) -> bool:
        return bool(self._silences)

    def asked(self) -> None:
        self._asked += 1

    def answered(self, now: float, longest_silence: float) -> None:
        # Capped, or the replies that an outage held back would make a hang look usual.
        self._silences.append(min(longest_silence, self.patience))
        self.patience = max(LEAST_PATIENCE, _FAR_LONGER * median(self._silences))
        self._answered_at, self._asked, self._strikes = now, 0, 0

    def let_down(self, began: float) -> None:
        """An attempt that is left over from before the last answer says nothing of the model as it is now."""
        if began >= self._answered_at:
            self._strikes += 1


class Standing:
    def __init__(self, on_change: Callable[["Standing", ModelHealth], None] = lambda standing, model: None) -> None:
        self.primary = ModelHealth(down_after=2)
        self.backup = ModelHealth(down_after=5)
        self.waiting: set[Callable[[], None]] = set()  # how to wake each request that has no winner yet
        self._on_change = on_change
        self._primary_tried_at = self._backup_tried_at = float("-inf")

    def answered(self, model: ModelHealth, now: float, longest_silence: float) -> None:
        was_down = model.is_down
        model.answered(now, longest_silence)
        self._announce(model, was_down)

    def let_down(self, model: ModelHealth, began: float) -> None:
        was_down = model.is_down
        model.let_down(began)
        self._announce(model, was_down)

    @property
    def backup_free_at(self) -> float:
        """One that is failing is only tried now and then, so that an outage does not multiply the load."""
        return self._backup_tried_at + TRY_BACKUP_EVERY if self.backup.is_down else float("-inf")

    def ask_backup(self, now: float) -> None:
        self._backup_tried_at = now

    def may_try_primary(self, now: float) -> bool:
        if now - self._primary_tried_at < _TRY_PRIMARY_EVERY:
            return False
        self._primary_tried_at = now
        return True

    def _announce(self, model: ModelHealth, was_down: bool) -> None:
        if model.is_down != was_down:
            self._on_change(self, model)
            for wake in self.waiting:
                wake()
