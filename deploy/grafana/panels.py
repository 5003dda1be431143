"""The kinds of panel and variable that the dashboards are made of."""

from grafana_foundation_sdk.builders import common, dashboard, heatmap, table, timeseries
from grafana_foundation_sdk.builders.prometheus import Dataquery
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

Panel = timeseries.Panel | heatmap.Panel | table.Panel

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
# The scrape interval of the chart and of the examples. Grafana makes $__rate_interval at least four
# times a query's minimum step. Without one it assumes 15 s, and a slower scrape then shows no data.
MIN_STEP = "30s"
COLORS = {
    "running": "green",
    "woken": "yellow",
    "preempted": "orange",
    "run queue": "orange",
    "throttled": "red",
    "sleeping": "super-light-blue",
    "blocked": "purple",
    "iowait": "blue",
    "other": "gray",
}


def query(expression: str, ref_id: str = "A") -> Dataquery:
    return Dataquery().datasource(SOURCE).expr(expression).ref_id(ref_id)


def over_time(expression: str, ref_id: str = "A") -> Dataquery:
    return query(expression, ref_id).range().interval(MIN_STEP)


def graph(
    title: str, about: str, unit: str, series: dict[str, str], *, stacked: bool = False
) -> timeseries.Panel:
    """`series` maps a legend to its query."""
    stacking = style.StackingMode.NORMAL if stacked else style.StackingMode.NONE
    panel = (
        timeseries.Panel()
        .title(title)
        .description(about)
        .unit(unit)
        .min(0)
        .fill_opacity(60 if stacked else 0)
        .stacking(common.StackingConfig().mode(stacking))
        .legend(common.VizLegendOptions().show_legend(True))
        .tooltip(
            common.VizTooltipOptions()
            .mode(style.TooltipDisplayMode.MULTI)
            .sort(style.SortOrder.DESCENDING)
        )
    )
    for number, (legend, expression) in enumerate(series.items()):
        panel.with_target(over_time(expression, chr(ord("A") + number)).legend_format(legend))
    for name, color in COLORS.items():
        if name in series or "{{state}}" in series:
            fixed = model.FieldColor(mode=model.FieldColorModeId.FIXED, fixed_color=color)
            panel.override_by_name(name, [model.DynamicConfigValue("color", fixed)])
    return panel


def heat_map(title: str, about: str, expression: str) -> heatmap.Panel:
    return (
        heatmap.Panel()
        .title(title)
        .description(about)
        .with_target(over_time(expression).format(PromQueryFormat.HEATMAP).legend_format("{{le}}"))
        .max_data_points(120)
        .calculate(False)
        .color(
            heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Oranges").steps(64)
        )
        .y_axis(heatmap.YAxisConfig().unit("s"))
        .mode(style.TooltipDisplayMode.SINGLE)
    )


def ranking(title: str, about: str, column: str, unit: str, expression: str) -> table.Panel:
    """The 20 largest values. A node, pod or unit links to its dashboard."""
    organize = {"excludeByName": {"Time": True}, "renameByName": {"Value": column}}
    panel = (
        table.Panel()
        .title(title)
        .description(about)
        .with_target(query(f"topk(20, {expression} > 0)").instant().format(PromQueryFormat.TABLE))
        .with_transformation(model.DataTransformerConfig("organize", options=organize))
        .sort_by([common.TableSortByFieldState().display_name(column).desc(True)])
        .override_by_name(column, [model.DynamicConfigValue("unit", unit)])
    )
    for label, target in {
        "node": "node?var-node=",
        "pod": "workload?var-namespace=${__data.fields.namespace}&var-pod=",
        "unit": "workload?var-unit=",
    }.items():
        url = (
            f"/d/schedmon-{target}${{__value.raw}}&${{datasource:queryparam}}&${{__url_time_range}}"
        )
        link = {"title": f"Open this {label}", "url": url}
        panel.override_by_name(label, [model.DynamicConfigValue("links", [link])])
    return panel


def variable(label: str, series: str, *, many: bool) -> dashboard.QueryVariable:
    """With `many`, "All" also matches the series that lack the label."""
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
        .multi(many)
        .include_all(many)
        .all_value(".*")
    )


def board(
    name: str, variables: list[dashboard.QueryVariable], rows: dict[str, list[Panel]]
) -> model.Dashboard:
    others = dashboard.DashboardLink("schedmon").type(model.DashboardLinkType.DASHBOARDS)
    built = (
        dashboard.Dashboard(f"schedmon / {name.capitalize()}")
        .uid(f"schedmon-{name}")
        .tags(["schedmon"])
        .time("now-1h", "now")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.tags(["schedmon"]).keep_time(True))
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
    )
    for each in variables:
        built.with_variable(each)
    for row, (title, panels) in enumerate(rows.items(), start=1):
        built.with_row(dashboard.Row(title).id(100 * row))
        for number, panel in enumerate(panels, start=100 * row + 1):
            built.with_panel(panel.id(number).datasource(SOURCE).span(12).height(8))
    return built.build()
