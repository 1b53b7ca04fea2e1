"""The report's tables of tokens and cost, and its one line about them."""

from collections.abc import Sequence

from proxy.analysis.cells import NONE, Table, number, plural, table
from proxy.analysis.costs import CostLine, Costs
from proxy.analysis.summary import Summary
from proxy.model.spend import NOT_KNOWN, Spend, cost_gaps, cost_text, dollars, price_lists_text, sources_text
from proxy.prices import how_to_price

_SHOWN = 20
_TOKENS = ("Tokens in", "Cached", "Tokens out")


def cost_line(summary: Summary) -> str:
    """Empty if no request passed the proxy."""
    costs, total = summary.cost, summary.cost.total
    if not summary.overall.requests:
        return ""
    text = f"Cost: {cost_text(total.spend)}"
    if total.usd_per_call:
        text += f", or {dollars(total.usd_per_call)} a call"
    if total.spend.unpriced and total.spend.usd:
        text += f"; {plural(total.spend.unpriced, 'request')} not priced"
    elif total.spend.unpriced:
        text += f"; {'; '.join(cost_gaps(total.spend))}"
    elif total.spend.lost_attempts:
        text += ", without races"
    shadows = sum(costs.shadows.values(), Spend())
    if shadows.priced:
        text += f"; shadows add {cost_text(shadows)}"
    return f"{text}. {price_lists_text(costs.price_sources)}".strip()


def cost_tables(summary: Summary) -> list[Table]:
    costs = summary.cost
    if not summary.overall.requests:
        return []
    tables = [
        _by("Model", costs.models, _what_is_counted(costs)),
        _by("Agent", costs.agents),
        _what_it_went_on(costs),
        _dearest_calls(costs.dearest_calls),
    ]
    return [each for each in tables if each.rows]


def _tokens(spend: Spend) -> list[str]:
    if not spend.input_tokens and spend.no_usage:
        return [NOT_KNOWN, NONE, NOT_KNOWN]
    cached = spend.cached_tokens or None  # many providers do not say
    return [number(count) for count in (spend.input_tokens, cached, spend.output_tokens)]


def _by(label: str, lines: Sequence[CostLine], note: str = "") -> Table:
    rows = [
        (
            line.name,
            number(line.calls),
            *_tokens(line.spend),
            cost_text(line.spend),
            cost_text(line.spend, per=line.calls) if line.calls else NONE,
            number(line.spend.unpriced),
        )
        for line in lines[:_SHOWN]
    ]
    if len(lines) > _SHOWN:
        note += f" The other {len(lines) - _SHOWN:,} are in --json."
    header = (label, "Calls", *_TOKENS, "Cost", "Per call", "Not priced")
    return table(f"Cost by {label.lower()}", header, rows, note.strip())


def _what_is_counted(costs: Costs) -> str:
    total = costs.total.spend
    notes = [sources_text(costs.price_sources)]
    if total.no_price:
        notes.append(f"There was no price for {plural(total.no_price, 'request')}. {how_to_price()}")
        notes.append("A record keeps the price that was known when it was made.")
    if total.no_usage:
        notes.append(
            f"The provider gave no final token counts for {plural(total.no_usage, 'request')}. "
            "That is usual when a caller interrupts, and the provider may still bill them."
        )
    if total.lost_attempts:
        notes.append("Attempts that lost a race are left out here, and estimated below.")
    if count := costs.requests_with_provider_tools:
        notes.append(f"Any fees for the tools that the provider ran in {plural(count, 'request')} are left out.")
    return " ".join(filter(None, notes))


def _what_it_went_on(costs: Costs) -> Table:
    def row(name: str, spend: Spend) -> tuple[str, ...]:
        return name, number(spend.priced + spend.unpriced), cost_text(spend), number(spend.unpriced)

    rows, notes, total = [], [], costs.total.spend
    if costs.unheard.priced or costs.unheard.unpriced:
        rows.append(row("Replies that nobody heard", costs.unheard))
        notes.append("Replies that the agent threw away, or cancelled before a phrase, are part of the cost above.")
    if total.lost_attempts:
        estimate = f"about {dollars(total.lost_usd)}" if total.lost_priced else NOT_KNOWN
        unpriced = total.lost_attempts - total.lost_priced
        rows.append(("Attempts that lost a race", number(total.lost_attempts), estimate, number(unpriced)))
        notes.append(
            "Races come on top of the cost above. A loser gives no token counts, so it is estimated as the winner's "
            "prompt at the loser's price, with nothing cached and no reply."
        )
    if costs.shadows:
        rows += [row(f"Shadow {name}", spend) for name, spend in costs.shadows.items()]
        notes.append("Shadows come on top of the cost above.")
    return table("Spent on what nobody heard", ("On", "Requests", "Cost", "Not priced"), rows, " ".join(notes))


def _dearest_calls(lines: Sequence[CostLine]) -> Table:
    rows = [(line.name, *_tokens(line.spend), cost_text(line.spend)) for line in lines]
    return table("Dearest calls", ("Call", *_TOKENS, "Cost"), rows, "firstword show gives the cost of any call.")
