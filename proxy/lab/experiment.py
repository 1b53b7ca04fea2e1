"""What the probe, the tool check and replay have in common."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from math import isinf
from typing import Any, NamedTuple, Protocol, TypeVar

from proxy.analysis.cells import Table, duration
from proxy.analysis.stats import FAILED, Estimate, Spread
from proxy.analysis.summary import Group, group_of
from proxy.analysis.tally import Columns, heard_ms
from proxy.config.settings import Config
from proxy.lab.sender import Sender
from proxy.lab.targets import DEFAULT_API, Target
from proxy.model.record import BYTES_PER_TOKEN, Record, timestamp
from proxy.model.spend import NOT_KNOWN, dollars, sources_text
from proxy.prices import Tokens, estimate
from proxy.web.replies import Replies

Job = TypeVar("Job")

WARM_UP = "warm-up"
HEARD = "the first phrase (or a whole tool call, in a reply with no text)"
TOO_FEW, NOISE, SLOWER = "too few to tell", "within noise", "slower"
COST_HEADING = "1,000 requests"


class PlanCost(NamedTuple):
    """What a plan would cost, on the targets that have a price."""

    prompts_usd: float | None  # with nothing cached
    most_usd: float | None  # and with every reply at its cap, if there is one
    unpriced: list[str]  # targets
    sources: list[str]

    def __str__(self) -> str:
        if self.prompts_usd is None:
            return "The cost is not known, since no target has a price."
        text = f"With nothing cached, the prompts cost about {dollars(self.prompts_usd)}"
        if self.most_usd is None:
            text += ", and the replies come on top."
        else:
            text += f", or {dollars(self.most_usd)} with every reply at its cap."
        if self.unpriced:
            text += f" That leaves out {', '.join(self.unpriced)}, for lack of a price."
        return f"{text} {sources_text(self.sources)}"


class Plan(NamedTuple):
    requests_each: int  # to each target
    prompt_bytes: Sequence[tuple[Target, int]]  # of all those requests
    remark: str = ""
    concurrency: int | None = None
    warnings: Sequence[str] = ()
    reply_cap: int | None = None  # tokens

    @property
    def requests(self) -> int:
        return self.requests_each * len(self.prompt_bytes)

    @property
    def prompt_tokens(self) -> int:
        return sum(size for _, size in self.prompt_bytes) // BYTES_PER_TOKEN

    def forecast(self, config: Config) -> PlanCost:
        now, prompts, most, unpriced, sources = timestamp(datetime.now(UTC)), 0.0, 0.0, [], set()
        for target, size in self.prompt_bytes:
            prompt = size // (BYTES_PER_TOKEN * self.requests_each)  # of one request, since a rate may rise with it
            bare = estimate(Tokens(prompt), config, target.upstream, target.model, now)
            capped = estimate(Tokens(prompt, output=self.reply_cap or 0), config, target.upstream, target.model, now)
            if bare.source:
                prompts += (bare.usd or 0) * self.requests_each
                most += (capped.usd or 0) * self.requests_each
                sources.add(bare.source)
            else:
                unpriced.append(target.name)
        if not sources:
            return PlanCost(None, None, unpriced, [])
        return PlanCost(prompts, most if self.reply_cap else None, unpriced, sorted(sources))

    def __str__(self) -> str:
        tokens = float(f"{self.prompt_tokens:.2g}")
        return f"This sends {self.requests:,} requests and about {tokens:,.0f} prompt tokens. {self.remark}".strip()


class Results(NamedTuple):
    answer: list[str]  # sentences, which come first
    tables: list[Table]  # these fit one screen
    more_tables: list[Table]  # for --full and the page
    data: dict[str, Any]  # for --json
    groups: list[Group]  # for the gates
    replies: Replies | None = None  # callers' words, for the page alone


class Experiment(Protocol):
    title: str

    def plan(self) -> Plan: ...

    async def run(self, sender: Sender) -> None: ...

    def results(self) -> Results:
        """Of what has run so far."""


async def side_by_side(
    targets: Sequence[Target], jobs: Sequence[Job], at_a_time: int, do: Callable[[Target, Job], Awaitable[None]]
) -> None:
    """Every target begins the jobs in the same order, and none waits for another."""

    async def line(target: Target, waiting: Iterator[Job]) -> None:
        for job in waiting:
            await do(target, job)

    async with asyncio.TaskGroup() as tasks:
        for target in targets:
            waiting = iter(jobs)  # shared: each line takes the next job when it is free
            for _ in jobs[:at_a_time]:
                tasks.create_task(line(target, waiting))


def conditions(targets: Sequence[Target], concurrency: int | None) -> str:
    """What to say of a probe's load and formats, where they are not the default ones."""
    said = [f"Each target gets {concurrency:,} at a time."] if concurrency else []
    apis = {target.api for target in targets}
    if len(apis) > 1:
        spoken = (
            each.name if each.name.endswith(f" via {each.api}") else f"{each.name} via {each.api}" for each in targets
        )
        said.append(f"The targets are {', '.join(spoken)}.")
    elif apis != {DEFAULT_API}:
        said.append(f"The format is {targets[0].api}.")
    return " ".join(said)


def group(name: str, records: Iterable[Record]) -> Group:
    columns = Columns()
    for record in records:
        columns.add(record)
    return group_of(name, columns)


def cost_of_a_thousand(group: Group) -> str:
    """Requests like those that were priced."""
    each = group.spend.usd_per_request
    return NOT_KNOWN if each is None else dollars(1000 * each)


def heard_after(group: Group) -> str | None:
    """Its median, and its cost if that is known. None if most of its requests failed."""
    heard = group.first_heard_ms
    if heard is None or heard.p50.value == FAILED:
        return None
    cost = f", and 1,000 requests cost {cost_of_a_thousand(group)}" if group.spend.priced else ""
    return f"after a median {duration(heard.p50.value)}{cost}"


def failures_of(named: Iterable[tuple[str, Sequence[Group]]]) -> list[str]:
    """A sentence, if any request failed."""
    counts = []
    for name, groups in named:
        if failed := sum(sum(each.failures.values()) for each in groups):
            counts.append(f"{failed:,} of {sum(each.requests for each in groups):,} on {name}")
    return [f"Requests that failed: {briefly(counts)}."] if counts else []


def briefly(items: Sequence[str]) -> str:
    """The first three."""
    rest = [f"and {len(items) - 3} more"] if len(items) > 3 else []
    return ", ".join([*items[:3], *rest])


def wait_of(record: Record) -> float | None:
    return FAILED if record.failed else record.first_answer_ms


def heard_of(record: Record) -> float | None:
    return FAILED if record.failed else heard_ms(record)


def by_heard(group: Group) -> tuple[float, float]:
    return _rank(group.first_heard_ms)


def other_order(ranked: Sequence[tuple[str, Group]]) -> str:
    """What to say if first answer, which most tools report, would rank them otherwise."""
    by_answer = [name for name, group in sorted(ranked, key=lambda each: _rank(each[1].first_answer_ms))]
    if by_answer == [name for name, _ in ranked]:
        return ""
    return f"By first answer alone the order would be {', '.join(by_answer)}; but a caller cannot hear a first token."


def _rank(spread: Spread | None) -> tuple[float, float]:
    return (spread.p50.value, spread.p95.value) if spread else (FAILED, FAILED)


def difference_in_words(difference: Estimate | None) -> str:
    """Such as "120 ms slower", or why that cannot be said."""
    judged = judgement(difference)
    if difference is None or judged in (TOO_FEW, NOISE) or isinf(difference.value):
        return judged
    return f"{duration(abs(difference.value))} {judged}"


def judgement(difference: Estimate | None) -> str:
    if difference is None or (difference.low is None and difference.high is None):
        return TOO_FEW
    if difference.is_within_noise:
        return NOISE
    return SLOWER if difference.value > 0 else "faster"
