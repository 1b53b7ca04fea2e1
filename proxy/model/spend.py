"""Tokens and dollars, summed over any requests, and the words for them. What is not known is counted, never zeroed."""

from collections.abc import Iterable
from math import floor, log10
from operator import add

from msgspec import Struct
from msgspec.structs import astuple

from proxy.model.record import AttemptRecord, Measurement

NOT_KNOWN = "not known"
FROM_CONFIG, FROM_PROVIDER = "config", "provider"  # any other `price_source` is a price list, with its version
_SOURCES = {FROM_CONFIG: "the config", FROM_PROVIDER: "the provider's replies"}


class Spend(Struct, gc=False):
    """Every field adds up. A request that was not billed, such as one that was refused, is in none of them."""

    input_tokens: int = 0  # with those that were cached
    cached_tokens: int = 0
    output_tokens: int = 0  # with reasoning
    usd: float = 0.0  # of the requests that were priced
    priced: int = 0
    no_price: int = 0
    no_usage: int = 0
    # Attempts that lost a race report no usage. Their cost is an estimate, so it is kept out of `usd`.
    lost_attempts: int = 0
    lost_priced: int = 0
    lost_usd: float = 0.0

    @classmethod
    def of(cls, records: Iterable[Measurement]) -> "Spend":
        spend = cls()
        for record in records:
            spend.add(record)
        return spend

    def add(self, record: Measurement) -> None:
        self.add_reply(record)
        if len(record.attempts) > 1:
            for attempt in record.lost_attempts:
                self.add_lost(attempt)

    def add_reply(self, record: Measurement) -> None:
        if record.prompt_tokens is not None:
            self.input_tokens += record.prompt_tokens
            self.cached_tokens += record.cached_tokens or 0
            self.output_tokens += record.output_tokens
        if record.cost_usd is not None:
            self.usd += record.cost_usd
            self.priced += 1
        elif record.has_usage:
            self.no_price += 1
        elif record.may_be_billed:
            self.no_usage += 1

    def add_lost(self, attempt: AttemptRecord) -> None:
        self.lost_attempts += 1
        if attempt.estimated_cost_usd is not None:
            self.lost_priced += 1
            self.lost_usd += attempt.estimated_cost_usd

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(*map(add, astuple(self), astuple(other)))

    @property
    def unpriced(self) -> int:
        return self.no_price + self.no_usage

    @property
    def cost_usd(self) -> float | None:
        """Of the requests that were priced. None if there are none."""
        return round(self.usd, 10) if self.priced else None

    @property
    def usd_per_request(self) -> float | None:
        """The mean of those that were priced."""
        return self.usd / self.priced if self.priced else None


def dollars(usd: float) -> str:
    """To the cent, or to two figures if that shows more: $1,204.50, $0.42, $0.0031."""
    places = 1 - floor(log10(usd)) if 0 < usd < 0.1 else 2
    return f"${usd:,.{places}f}"


def cost_text(spend: Spend, per: float = 1) -> str:
    """For a table's cell: "$0.42", "at least $0.42" or "not known". The dollars are divided by `per`."""
    is_whole = not (spend.unpriced or spend.lost_attempts)
    if is_whole:
        return dollars(spend.usd / per) if spend.priced else "nothing billed"
    return f"at least {dollars(spend.usd / per)}" if spend.usd else NOT_KNOWN


def cost_gaps(spend: Spend) -> list[str]:
    """What `cost_text` leaves out."""
    gaps = []
    if spend.no_price:
        gaps.append(f"{_requests(spend.no_price)} no price")
    if spend.no_usage:
        gaps.append(f"{_requests(spend.no_usage)} no token counts")
    if spend.lost_priced:
        gaps.append(f"races add about {dollars(spend.lost_usd)}")
    if unpriced := spend.lost_attempts - spend.lost_priced:
        gaps.append(f"{unpriced:,} that lost a race could not be priced")
    return gaps


def cost_sentence(spend: Spend) -> str:
    """Such as "at least $0.42; 12 requests have no price"."""
    return "; ".join([cost_text(spend), *cost_gaps(spend)])


def sources_text(sources: Iterable[str | None]) -> str:
    """A sentence that says where prices came from, given records' `price_source`. Empty if none did."""
    names = [_SOURCES.get(source, source) for source in sorted({*filter(None, sources)})]
    return f"Prices are from {' and '.join(names)}." if names else ""


def price_lists_text(sources: Iterable[str | None]) -> str:
    """Where there is little room, only a price list is named, since it may be out of date."""
    sources = {*filter(None, sources)}
    return sources_text(sources) if sources - _SOURCES.keys() else ""


def _requests(count: int) -> str:
    return "1 request has" if count == 1 else f"{count:,} requests have"
