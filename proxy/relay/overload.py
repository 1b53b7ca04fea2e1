"""When to turn new requests away, so that those in progress keep their pace. No I/O, and the times are handed in.

A request needs about six passes of the event loop before its first words reach the caller, so what it suffers is the
time that one pass takes. That time gives little warning: it is next to nothing until the relay is full, and then it
leaps. There are four rules.

1. When passes have been long for three seconds, the requests in flight are limited to as many as were last carried
   well. That lasts until none has been refused for a while.
2. The limit falls while passes are long. While they are short it rises, and faster the longer that goes well. A lone
   long pass does not count: on a core that others share, those come at any load.
3. Places are given out at an even pace. Requests that began together would be slow together, and end together too.
4. If passes are long with few requests in flight, or hardly shorter with half as many, the load is not their cause.
   Refusing helps nobody then. While they last, only a pass of twice that length counts as long.
"""

from collections import deque
from statistics import median

SUSTAINED = 3.0  # seconds
_LONG_PASS, _GOOD_PASS = 0.024, 0.009
_MOST_PER_SAMPLE = 0.5  # so that one pause, however long, is not overload
_CALM_AFTER = 3.0
_SMOOTHING = 0.3
_FEWEST = 8  # requests in flight; if so few are slow, refusing more will not help
_FALL, _RISE, _FASTEST_RISE = 0.2, 0.03, 0.5  # shares of the limit, each second
_PACE = 0.5  # the share of the places that is given out in a second, since a spoken reply streams for about two
_BURST = 1 / 6  # and the share that may be taken at once
_SAMPLES = 15  # passes on each side of a comparison
_HARDLY_SHORTER = 0.75


class Overload:
    def __init__(self) -> None:
        self.limit: float | None = None  # None: nothing is being refused
        self._pass = 0.0  # smoothed
        self._usual_pass = 0.0  # likewise, but one long pass among short ones cannot make it worse than good
        self._unavoidable = 0.0  # a pass that is not the load's doing
        self._carried_well = 0.0
        self._long_for = self._good_for = self._calm_for = 0.0
        self._places = 0.0  # that may be taken now
        self._refused = False
        self._half = 0.0  # of those in flight when refusing began
        self._passes_before: deque[float] = deque(maxlen=_SAMPLES)
        self._passes_with_half: list[float] = []

    @property
    def is_refusing(self) -> bool:
        return self.limit is not None

    @property
    def is_strained(self) -> bool:
        """Passes are no longer short, so work that no caller waits for should stop."""
        return self.is_refusing or not self._keeps_up

    def admits(self, in_flight: int) -> bool:
        if self.limit is None or in_flight < _FEWEST or (in_flight < self.limit and self._places >= 1):
            return True
        self._refused = True
        return False

    def take_place(self) -> None:
        self._places = max(0, self._places - 1)

    def observe(self, elapsed: float, pass_seconds: float, in_flight: int) -> None:
        """`elapsed` is the time since the last observation."""
        elapsed = min(elapsed, _MOST_PER_SAMPLE)
        self._pass += _SMOOTHING * (min(pass_seconds, 2 * self._long_pass) - self._pass)
        self._usual_pass += _SMOOTHING * (min(pass_seconds, self._long_pass) - self._usual_pass)
        if (limit := self.limit) is None:
            self._forget_unavoidable(elapsed)
            self._watch(elapsed, pass_seconds, in_flight)
        else:
            self._give_places(limit, elapsed, pass_seconds)
            self._adjust(limit, elapsed, in_flight)
            if in_flight <= min(self._half, limit + 2):
                self._stop_unless_it_helps(pass_seconds)

    @property
    def _long_pass(self) -> float:
        return max(_LONG_PASS, 2 * self._unavoidable)

    @property
    def _keeps_up(self) -> bool:
        return self._usual_pass <= _GOOD_PASS + self._unavoidable

    def _forget_unavoidable(self, elapsed: float) -> None:
        self._good_for = self._good_for + elapsed if self._pass < self._unavoidable / 2 else 0.0
        if self._good_for >= SUSTAINED:
            self._unavoidable = 0.0

    def _watch(self, elapsed: float, pass_seconds: float, in_flight: int) -> None:
        if self._keeps_up:
            self._carried_well += _SMOOTHING / 2 * (in_flight - self._carried_well)
        if self._pass > self._long_pass:
            if not self._long_for:
                self._passes_before.clear()
            self._long_for += elapsed
            self._passes_before.append(pass_seconds)
        else:
            self._long_for = max(0, self._long_for - 2 * elapsed)
        if self._long_for < SUSTAINED:
            return
        self._long_for = self._good_for = self._calm_for = self._places = 0.0
        if in_flight <= _FEWEST:
            self._unavoidable = median(self._passes_before)
        else:
            self.limit = max(_FEWEST, in_flight / 8, min(self._carried_well, in_flight * 0.8))
            self._half, self._passes_with_half = max(_FEWEST, in_flight / 2), []

    def _give_places(self, limit: float, elapsed: float, pass_seconds: float) -> None:
        if pass_seconds > self._long_pass and not self._keeps_up:
            self._places = 0.0
        else:
            self._places = min(self._places + elapsed * _PACE * limit, _BURST * limit)

    def _adjust(self, limit: float, elapsed: float, in_flight: int) -> None:
        if self._keeps_up:
            self._good_for += elapsed
            limit *= 1 + elapsed * min(_RISE * (1 + self._good_for), _FASTEST_RISE)
        else:
            self._good_for = 0.0
            if in_flight < limit + 2:  # streams take a while to end, and until then the limit has not been tried
                limit *= 1 - _FALL * elapsed
        self._calm_for = 0.0 if self._refused else self._calm_for + elapsed
        self._refused = False
        self.limit = None if self._calm_for > _CALM_AFTER else max(_FEWEST, limit)

    def _stop_unless_it_helps(self, pass_seconds: float) -> None:
        self._passes_with_half.append(pass_seconds)
        if len(self._passes_with_half) < _SAMPLES:
            return
        with_half, self._passes_with_half = median(self._passes_with_half), []
        if with_half > max(_GOOD_PASS, _HARDLY_SHORTER * median(self._passes_before)):
            self.limit, self._unavoidable = None, with_half
