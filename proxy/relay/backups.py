"""What the backups of all requests share, and starting the race for one."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from time import perf_counter
from typing import Any

from proxy.config.settings import Backup, Config
from proxy.log import Throttle, log
from proxy.model.enums import BackupCause
from proxy.net.pool import Pools
from proxy.net.reply import Destination
from proxy.relay.attempt import Attempt
from proxy.relay.backup import BackupPolicy, HedgeBudget
from proxy.relay.exchange import Exchange
from proxy.relay.outage import ModelHealth, Standing
from proxy.relay.race import race
from proxy.relay.upstream import UpstreamRequest, copy_for

_MAX_MODELS = 100  # that are followed apart; the rest of an upstream's share one standing


class Backups:
    def __init__(self, pools: Pools, clock: Callable[[], float]) -> None:
        self.standings: dict[tuple[str, str], Standing] = {}  # by upstream and model
        self.trials: set[asyncio.Task[None]] = set()  # primaries that lost, and are left running
        self._pools = pools
        self._clock = clock
        self._budgets: defaultdict[str, HedgeBudget] = defaultdict(HedgeBudget)
        self._throttle = Throttle()

    async def race(self, exchange: Exchange, backup: Backup, agent: Destination, *, may_race: bool) -> None:
        """The exchange's first attempt is the primary."""
        primary, upstream = exchange.attempts[0], exchange.route.upstream
        standing = self._standing_of(upstream, exchange.model or "unknown")

        def next_attempt(cause: BackupCause) -> Attempt | None:
            suspect_pool = primary.may_be_on_dead_connection
            if not (request := copy_for(backup, primary.request, exchange.config, suspect_pool=suspect_pool)):
                return None
            attempt = exchange.attempt(request, self._pools)
            attempt.cause = cause
            attempt.timed_from = exchange.attempts[1].began  # so that trying again never puts off the agent's error
            if cause is BackupCause.HUNG:
                self._warn_of_hang(exchange, standing.primary.patience)
            return attempt

        def review(ended: Attempt) -> None:
            """After the backup's attempt, so that no caller waits for its request to be read."""
            if primary.timeline.refused and ended is exchange.shown:
                self._warn_of_refusal(exchange)
            warn_of_status(self._throttle, "backup", upstream, exchange, ended)
            if ended.request.route.upstream != upstream:
                warn_of_hazards(self._throttle, "backup", upstream, ended.request, backup.set, exchange.config)

        policy = BackupPolicy(
            backup,
            self._budgets[upstream],
            standing,
            self._clock,
            is_another=backup.upstream not in (None, upstream) or backup.model not in (None, exchange.model),
            may_race=may_race,
            callers_clock=perf_counter,
        )
        await race(exchange, policy, next_attempt, agent, self.trials, review)

    def forget_changed(self, old: Config, new: Config) -> None:
        """What was learnt of an upstream says nothing of it once its settings have changed."""
        same = {name for name, upstream in new.upstreams.items() if old.upstreams.get(name) == upstream}
        self.standings = {key: standing for key, standing in self.standings.items() if key[0] in same}

    def _standing_of(self, upstream: str, model: str) -> Standing:
        if (upstream, model) not in self.standings and len(self.standings) >= _MAX_MODELS:
            # A name that nothing has answered to may be a mistyped one, and must not keep a real model out.
            self.standings = {
                key: each for key, each in self.standings.items() if each.primary.has_answered or each.waiting
            }
            model = "other" if len(self.standings) >= _MAX_MODELS else model
        if (upstream, model) not in self.standings:
            self.standings[upstream, model] = Standing(partial(_log_change, upstream, model))
        return self.standings[upstream, model]

    def _warn_of_hang(self, exchange: Exchange, patience: float) -> None:
        if self._throttle.allows(f"{exchange.route.upstream} hung"):
            log.warning(
                f"a request had no output for {patience:.1f} s, so the backup is being asked too",
                upstream=exchange.route.upstream,
                model=exchange.model,
                id=exchange.id,
            )

    def _warn_of_refusal(self, exchange: Exchange) -> None:
        """The agent no longer sees it."""
        timeline = exchange.attempts[0].timeline
        if self._throttle.allows(f"{exchange.route.upstream} refused {timeline.status}"):
            log.error(
                "the primary refuses the account or the model, and the backup answers; check its credit, key and model",
                upstream=exchange.route.upstream,
                model=exchange.model,
                status=timeline.status,
                error=exchange.quoted(timeline.error),
            )


def warn_of_status(throttle: Throttle, role: str, upstream: str, exchange: Exchange, attempt: Attempt) -> None:
    """The agent never sees a backup's or a shadow's error, so nobody else would notice a wrong model or key."""
    status, request = attempt.timeline.status or 0, attempt.request
    if status >= 300 and throttle.allows(f"{upstream} {status}"):
        log.warning(
            f"the {role} answered {status}; check its model, key and `set`",
            upstream=upstream,
            **{role: f"{request.route.upstream}:{request.model}"},
            error=exchange.quoted(attempt.timeline.error),
        )


def warn_of_hazards(
    throttle: Throttle, role: str, upstream: str, request: UpstreamRequest, fields: Mapping[str, Any], config: Config
) -> None:
    assert request.format and isinstance(request.body, bytes)
    host = config.upstreams[request.route.upstream].authority
    for hazard in request.format.hazards_in(request.body, host, request.model, fields):
        if throttle.allows(f"{upstream} {hazard.what}"):
            advice = f"add {json.dumps(hazard.cure)} to its `set`" if hazard.cure else "`set` cannot mend that"
            log.warning(
                f"the {role} may refuse a request that holds {hazard.what}; {advice}",
                upstream=upstream,
                **{role: f"{request.route.upstream}:{request.model}"},
            )


def _log_change(upstream: str, name: str, standing: Standing, model: ModelHealth) -> None:
    if model is standing.primary:
        message = "the primary is down; the backup starts at once" if model.is_down else "the primary is back"
    else:
        message = "the backup is failing; it is tried once a second" if model.is_down else "the backup is back"
    (log.warning if model.is_down else log.info)(message, upstream=upstream, model=name)
