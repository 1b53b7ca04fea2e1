"""The few kinds of panel that the dashboards use, and their layout."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from grafana_foundation_sdk.builders import common, dashboard, heatmap, prometheus, stat, table, text, timeseries
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat
from grafana_foundation_sdk.models.text import TextMode

from grafana import page
from grafana.queries import TOP_EDGE
from proxy.model.enums import Basis, Outcome

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
Steps = Sequence[tuple[float | None, str]]

PLAIN: Steps = ((None, "text"),)
LATENCY: Steps = ((None, "green"), (0.5, "yellow"), (1, "red"))
TURN_WAIT: Steps = ((None, "green"), (1, "red"))  # the default turn_budget
VOICE_TO_VOICE: Steps = ((None, "green"), (1.5, "red"))  # the default voice_budget
DEAD_AIR: Mapping[Basis, Steps] = {  # those, and the default stall_after
    Basis.VOICE: ((None, "green"), (1.5, "yellow"), (2, "red")),
    Basis.MODEL: ((None, "green"), (1, "yellow"), (2, "red")),
}
HIGH_IS_GOOD: Steps = ((None, "red"), (0.9, "yellow"), (0.95, "green"))
LOW_IS_GOOD: Steps = ((None, "green"), (0.01, "yellow"), (0.05, "red"))

BASES = {Basis.VOICE: "with timings", Basis.MODEL: "without timings"}

# The histograms that can be chosen by agent, tool time and shadows carry a request's id.
_WITH_EXEMPLARS = re.compile(
    r"firstword_(?:\w+_seconds_bucket\{[^}]*\$agent[^}]*|(?:tool|shadow_\w+)_seconds_bucket\{)\}"
)

_OVER_THE_TOP = model.RangeMap(
    options=model.DashboardRangeMapOptions(
        from_val=TOP_EDGE, to=1e9, result=model.ValueMappingResult(text=f"over {TOP_EDGE} s", color="red")
    )
)

# Grafana would give an empty figure the colour of its lowest threshold.
_NO_TRAFFIC = model.SpecialValueMap(
    options=model.DashboardSpecialValueMapOptions(
        match=model.SpecialValueMatch.NULL_AND_NAN, result=model.ValueMappingResult(text="No traffic", color="text")
    )
)
_OUTCOME_COLORS = {
    Outcome.OK: "green",
    Outcome.CANCELLED: "gray",
    Outcome.REJECTED: "purple",
    Outcome.HTTP_ERROR: "red",
    Outcome.STREAM_ERROR: "super-light-red",
    Outcome.EMPTY: "super-light-purple",
    Outcome.CONNECT_ERROR: "dark-red",
    Outcome.TIMEOUT: "dark-orange",
    Outcome.STALLED: "light-orange",
    Outcome.TRUNCATED: "dark-purple",
    Outcome.ABANDONED: "yellow",
}


class Column(NamedTuple):
    title: str
    expression: str
    unit: str
    steps: Steps = PLAIN


def _thresholds(steps: Steps) -> dashboard.ThresholdsConfig:
    levels = [model.Threshold(value=value, color=color) for value, color in steps]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(levels)


def _panel(kind: Any, title: str, unit: str, about: str, if_bad: str, queries: Sequence[prometheus.Dataquery]) -> Any:
    panel = kind.Panel().title(title).unit(unit).description(f"{about}\n\n**If it is bad:** {if_bad}")
    targets = [query.ref_id(chr(ord("A") + number)).datasource(SOURCE) for number, query in enumerate(queries)]
    return panel.datasource(SOURCE).targets(targets)


def _over_time(lines: Mapping[str, str]) -> Iterator[prometheus.Dataquery]:
    """Only a histogram's first line asks for its exemplars, or each would be drawn twice."""
    shown: set[str] = set()
    for legend, expression in lines.items():
        query = prometheus.Dataquery().expr(expression).legend_format(legend).range()
        histograms = set(_WITH_EXEMPLARS.findall(expression))
        yield query.exemplar(True) if histograms - shown else query
        shown |= histograms


def _stat(title: str, unit: str, about: str, if_bad: str, queries: Sequence[prometheus.Dataquery]) -> Any:
    panel = _panel(stat, title, unit, about, if_bad, [query.instant() for query in queries])
    panel.mappings([_NO_TRAFFIC, _OVER_THE_TOP] if unit == "s" else [_NO_TRAFFIC]).graph_mode(
        style.BigValueGraphMode.NONE
    )
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return panel.height(4)


def figure(title: str, expression: str, unit: str, steps: Steps, *, about: str, if_bad: str) -> Any:
    return _stat(title, unit, about, if_bad, [prometheus.Dataquery().expr(expression)]).thresholds(_thresholds(steps))


def figures(title: str, columns: Sequence[Column], *, about: str, if_bad: str) -> Any:
    """Named figures in one panel. They have the unit of the first."""
    queries = [prometheus.Dataquery().expr(column.expression).legend_format(column.title) for column in columns]
    panel = _stat(title, columns[0].unit, about, if_bad, queries).thresholds(_thresholds(PLAIN))
    for column in columns:
        panel.override_by_name(
            column.title, [model.DynamicConfigValue("thresholds", _thresholds(column.steps).build())]
        )
    return panel.text_mode(style.BigValueTextMode.VALUE_AND_NAME)


def note(title: str, markdown: str) -> Any:
    return text.Panel().title(title).mode(TextMode.MARKDOWN).content(markdown).height(8)


def chart(
    title: str, lines: Mapping[str, str], unit: str, *, about: str, if_bad: str, limits: Steps = (), stack: bool = False
) -> Any:
    panel = _panel(timeseries, title, unit, about, if_bad, list(_over_time(lines))).height(8).line_width(2)
    panel.legend(common.VizLegendOptions().show_legend(True).placement(style.LegendPlacement.BOTTOM))
    panel.tooltip(common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI).sort(style.SortOrder.DESCENDING))
    if stack:
        panel.stacking(common.StackingConfig().mode(style.StackingMode.NORMAL)).fill_opacity(40).line_width(1)
    if limits:
        dashed = common.GraphThresholdsStyleConfig().mode(style.GraphThresholdsStyleMode.DASHED)
        panel.thresholds(_thresholds(limits)).thresholds_style(dashed)
    if any(f"* 0 + {TOP_EDGE}" in query for query in lines.values()):  # so that the top edge flattens nothing
        scale = common.ScaleDistributionConfig().type(style.ScaleDistribution.LOG).log(2)
        return panel.scale_distribution(scale).mappings([_OVER_THE_TOP])
    return panel.min(0)


def _fixed(color: str) -> dict[str, str]:
    return {"mode": "fixed", "fixedColor": color}


def colored(panel: Any, **colors: str) -> Any:
    """Fixes the colours of these lines. Grafana would hand them out in order, and could make a failure green."""
    for line, color in colors.items():
        panel.override_by_name(line, [model.DynamicConfigValue("color", _fixed(color))])
    return panel


def by_outcome(panel: Any) -> Any:
    """Gives each line whose name ends in an outcome that outcome's colour."""
    for outcome, color in _OUTCOME_COLORS.items():
        panel.override_by_regexp(f"/^(.*: )?{outcome}$/", [model.DynamicConfigValue("color", _fixed(color))])
    return panel


def all_bad(panel: Any) -> Any:
    """For a chart in which every line is trouble, and the lines' names are not known in advance."""
    return panel.color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.SHADES).fixed_color("red"))


def with_budget(panel: Any) -> Any:
    """Draws the lines that are named after a budget as limits: red and dashed."""
    settings = {"color": _fixed("red"), "custom.lineStyle": {"fill": "dash", "dash": [10, 10]}}
    return panel.override_by_regexp("/.*_budget.*/", [model.DynamicConfigValue(*each) for each in settings.items()])


def heat_map(title: str, expression: str, *, about: str, if_bad: str) -> Any:
    queries = [query.format(PromQueryFormat.HEATMAP) for query in _over_time({"{{le}}": expression})]
    colors = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Oranges").exponent(0.5).steps(64)
    panel = (
        _panel(heatmap, title, "short", about, if_bad, queries).calculate(False).color(colors).exemplars_color("blue")
    )
    return panel.y_axis(heatmap.YAxisConfig().unit("s")).max_data_points(60).height(8)


def comparison(title: str, columns: Sequence[Column], *, about: str, if_bad: str) -> Any:
    queries = [prometheus.Dataquery().expr(c.expression).instant().format(PromQueryFormat.TABLE) for c in columns]
    panel = _panel(table, title, "s", about, if_bad, queries).height(8).no_value("-")
    names = {f"Value #{chr(ord('A') + number)}": column.title for number, column in enumerate(columns)}
    panel.with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
    tidy = {"excludeByName": {"Time": True}, "renameByName": names}
    panel.with_transformation(model.DataTransformerConfig(id_val="organize", options=tidy))
    for column in columns:
        settings = {
            "unit": column.unit,
            "thresholds": _thresholds(column.steps).build(),
            "mappings": [_OVER_THE_TOP] if column.unit == "s" else [],
            "custom.cellOptions": {"type": "color-text"},
        }
        panel.override_by_name(column.title, [model.DynamicConfigValue(key, value) for key, value in settings.items()])
    return panel


def _choice(label: str, series: str) -> dashboard.QueryVariable:
    variable = dashboard.QueryVariable(label).label(label.title()).datasource(SOURCE)
    variable.query(f"label_values({series}, {label})").refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
    variable.current(model.VariableOption(text="All", value="$__all")).sort(model.VariableSort.ALPHABETICAL_ASC)
    return variable.multi(True).include_all(True).all_value(".*")


def board(name: str, about: str, *rows: Sequence[Any], by_replica: bool = False) -> model.Dashboard:
    """Each row's panels share its width equally."""
    built = dashboard.Dashboard(f"firstword: {name}").uid(f"firstword-{name.lower()}")
    built.description(f"{about} The links to calls need Grafana {page.LEAST_GRAFANA} or later.")
    built.tags(["firstword"]).refresh("30s").time("now-30m", "now").tooltip(model.DashboardCursorSync.CROSSHAIR)
    link = dashboard.DashboardLink("firstword").type(model.DashboardLinkType.DASHBOARDS).tags(["firstword"])
    built.link(link.keep_time(True).include_vars(True))
    built.with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    built.with_variable(_choice("upstream", "firstword_requests_total"))
    built.with_variable(_choice("model", 'firstword_requests_total{upstream=~"$upstream"}'))
    built.with_variable(_choice("agent", 'firstword_requests_total{upstream=~"$upstream", model=~"$model"}'))
    if by_replica:
        built.with_variable(_choice("instance", "firstword_build_info"))
    built.with_variable(page.address()).link(page.link())
    for number, (panel, width) in enumerate(((panel, 24 // len(row)) for row in rows for panel in row), 1):
        if not by_replica and panel.build().targets:  # the proxy's own health is no matter of calls
            panel.data_links([page.link()])
        built.with_panel(panel.id(number).span(width))
    return built.build()
