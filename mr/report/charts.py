"""Small SVG charts that need no style sheet or script."""

import math
from collections.abc import Callable, Mapping, Sequence

from bulksift.mr.report.text import escape_html

COLOURS = {"bulk": "#c2502a", "personal": "#2f6fa8", "unknown": "#9aa3ad", "chance": "#9aa3ad"}
_FALLBACK_COLOURS = ("#c2502a", "#2f6fa8", "#3d8b5f", "#8a5ca8", "#b08a1e")
_FOREGROUND_COLOUR = "#56606b"
_GRID_COLOUR = "#e3e6ea"

_WIDTH = 460
_HEIGHT = 240
_MARGIN_LEFT = 48
_MARGIN_TOP = 28
_MARGIN_BOTTOM = 40
_MARGIN_RIGHT = 14
_PLOT_WIDTH = _WIDTH - _MARGIN_LEFT - _MARGIN_RIGHT
_PLOT_HEIGHT = _HEIGHT - _MARGIN_TOP - _MARGIN_BOTTOM
_X_AXIS_Y = _HEIGHT - _MARGIN_BOTTOM

Scale = Callable[[float], float]


def render_svg(title: str, inner_markup: str, width: float = _WIDTH, height: float = _HEIGHT) -> str:
    """Return an `svg` element of `width` by `height` around `inner_markup`, with the accessible name `title`."""
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:g} {height:g}" role="img" '
        f'aria-label="{escape_html(title)}" font-family="system-ui,sans-serif" font-size="12">'
        f'<rect class="paper" width="100%" height="100%" fill="#fff"/>{inner_markup}</svg>'
    )


def render_text(
    x: float, y: float, text: object, text_anchor: str = "middle", fill_colour: str = _FOREGROUND_COLOUR
) -> str:
    """Return an SVG `text` element with the escaped `text` at (`x`, `y`), with `text_anchor` and `fill_colour`."""
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{text_anchor}" fill="{fill_colour}">{escape_html(text)}</text>'


def get_colour(series_name: str, series_index: int) -> str:
    """Return the colour of `series_name` in `COLOURS`, or else the fallback colour for `series_index`."""
    return COLOURS.get(series_name, _FALLBACK_COLOURS[series_index % len(_FALLBACK_COLOURS)])


def _compute_ticks(min_value: float, max_value: float, integers_only: bool = False) -> list[float]:
    """Return evenly spaced axis ticks that cover the range from `min_value` to `max_value`.

    The step is 1, 2 or 5 times a power of ten, and at least 1 if `integers_only` is true.
    """
    min_step = max(max_value - min_value, 1e-9) / 5
    magnitude = 10 ** math.floor(math.log10(min_step))
    step = min(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= min_step * 0.999)
    if integers_only:
        step = max(step, 1)

    first_index = math.floor(min_value / step + 1e-9)
    last_index = max(math.ceil(max_value / step - 1e-9), math.floor(min_value / step) + 1)
    return [index * step for index in range(first_index, last_index + 1)]


def _format_tick(value: float) -> str:
    """Format `value` as an axis label, with the suffix "k" from 10,000 and "M" from 1,000,000."""
    return f"{value / 1e6:g}M" if value >= 1e6 else f"{value / 1e3:g}k" if value >= 1e4 else f"{round(value, 6):g}"


def _render_frame(y_ticks: Sequence[float], series_names: Sequence[str], x_label: str) -> tuple[str, Scale]:
    """Return a chart frame's markup, and a function that converts data values to y coordinates.

    The frame has grid lines at `y_ticks`, a legend of `series_names`, and the axis label `x_label`.
    """

    def scale_y(value: float) -> float:
        """Convert the data `value` to an SVG y coordinate."""
        return _X_AXIS_Y - (value - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]) * _PLOT_HEIGHT

    elements = [
        f'<path d="M{_MARGIN_LEFT} {scale_y(tick):.0f}H{_WIDTH - _MARGIN_RIGHT}" class="grid" stroke="{_GRID_COLOUR}"/>'
        f"{render_text(_MARGIN_LEFT - 6, scale_y(tick) + 4, _format_tick(tick), 'end')}"
        for tick in y_ticks
    ]

    legend_x = _MARGIN_LEFT
    for index, name in enumerate(series_names):
        elements.append(f'<rect x="{legend_x}" y="5" width="10" height="10" fill="{get_colour(name, index)}"/>')
        elements.append(render_text(legend_x + 14, 14, name, "start"))
        legend_x += 28 + round(6.6 * len(name))

    elements.append(render_text((_MARGIN_LEFT + _WIDTH) / 2, _HEIGHT - 4, x_label))
    return "".join(elements), scale_y


def draw_column_chart(
    title: str,
    column_labels: Sequence[str],
    series: Mapping[str, Sequence[float]],
    x_label: str = "",
    marker: tuple[float, str] | None = None,
) -> str:
    """Return an SVG stacked column chart named `title`, with a column and a tooltip for each of `column_labels`.

    `series` maps each series name to its message counts, and `x_label` is the axis label. `marker` is an optional
    vertical line, as (fraction of the plot width, label).
    """
    series = {name: values for name, values in series.items() if any(values)}
    totals = [sum(values) for values in zip(*series.values(), strict=True)]
    y_ticks = _compute_ticks(0, max(totals, default=1), integers_only=True)
    body, scale_y = _render_frame(y_ticks, list(series), x_label)

    step = _PLOT_WIDTH / max(len(column_labels), 1)
    bar_width = min(step * (0.82 if step > 4 else 1), 48)
    baselines = [0.0] * len(column_labels)
    for series_index, (name, values) in enumerate(series.items()):
        bars = (
            f"M{_MARGIN_LEFT + (index + 0.5) * step - bar_width / 2:.1f} {scale_y(baselines[index]):.1f}"
            f"h{bar_width:.1f}V{scale_y(baselines[index] + value):.1f}h-{bar_width:.1f}z"
            for index, value in enumerate(values)
            if value
        )
        body += f'<path d="{"".join(bars)}" fill="{get_colour(name, series_index)}"/>'
        baselines = [baseline + value for baseline, value in zip(baselines, values, strict=True)]
    body += render_text(_WIDTH - _MARGIN_RIGHT, 14, "messages", "end")

    for index, label in enumerate(column_labels):
        tooltip = ", ".join(f"{values[index]:,} {name}" for name, values in series.items() if values[index])
        if tooltip:
            box = f'x="{_MARGIN_LEFT + index * step:.1f}" y="{_MARGIN_TOP}" width="{step:.1f}" height="{_PLOT_HEIGHT}"'
            body += f'<rect {box} fill="transparent"><title>{escape_html(f"{label}: {tooltip}")}</title></rect>'

    if marker:
        marker_fraction, marker_label = marker
        marker_x = _MARGIN_LEFT + marker_fraction * _PLOT_WIDTH
        body += (
            f'<path class="threshold" d="M{marker_x:.0f} {_MARGIN_TOP}V{_X_AXIS_Y}" '
            f'stroke="{_FOREGROUND_COLOUR}" stroke-dasharray="4 3"/>'
        )
        body += render_text(marker_x - 4, _MARGIN_TOP + 12, marker_label, "end")

    label_width = 7 * max(map(len, column_labels), default=1) + 24
    for index in range(0, len(column_labels), math.ceil(label_width / step)):
        centre_x = _MARGIN_LEFT + (index + 0.5) * step
        if centre_x + label_width / 2 - 12 <= _WIDTH:
            body += render_text(centre_x, _X_AXIS_Y + 16, column_labels[index])
    return render_svg(title, body)


def draw_line_chart(
    title: str, series: Mapping[str, Sequence[Sequence[float]]], x_label: str, include_zero: bool = True
) -> str:
    """Return an SVG line chart named `title`. `series` maps the name of each line to its (x, y) points.

    `x_label` is the axis label. The y axis includes 0 if `include_zero` is true.
    """
    all_points = [point for points in series.values() for point in points]
    x_values, y_values = zip(*(all_points or [(0, 0)]), strict=True)
    x_ticks = _compute_ticks(min(0, *x_values), max(x_values))
    y_ticks = _compute_ticks(min(0, *y_values) if include_zero else min(y_values), max(y_values))

    def scale_x(value: float) -> float:
        """Convert the data `value` to an SVG x coordinate."""
        return _MARGIN_LEFT + (value - x_ticks[0]) / (x_ticks[-1] - x_ticks[0]) * _PLOT_WIDTH

    body, scale_y = _render_frame(y_ticks, list(series), x_label)
    body += "".join(render_text(scale_x(tick), _X_AXIS_Y + 16, _format_tick(tick)) for tick in x_ticks)

    for index, (name, points) in enumerate(series.items()):
        colour = get_colour(name, index)
        coordinates = " ".join(f"{scale_x(x):.1f},{scale_y(y):.1f}" for x, y in points)
        dash_attribute = ' stroke-dasharray="4 4"' if name == "chance" else ""
        body += f'<polyline points="{coordinates}" fill="none" stroke="{colour}" stroke-width="2"{dash_attribute}/>'
        if len(points) <= 12 and not dash_attribute:
            body += "".join(
                f'<circle cx="{scale_x(x):.1f}" cy="{scale_y(y):.1f}" r="3" fill="{colour}"/>' for x, y in points
            )
    return render_svg(title, body)


def draw_bar_chart(title: str, scores_by_name: Mapping[str, float]) -> str:
    """Return an SVG chart named `title`, with a horizontal bar for each entry of `scores_by_name`."""
    max_value = max([*scores_by_name.values(), 1e-9])
    body = ""
    for row_index, (name, value) in enumerate(scores_by_name.items()):
        width = 250 * value / max_value
        body += render_text(158, 20 * row_index + 15, name[:24], "end")
        body += render_text(170 + width, 20 * row_index + 15, f"{value:.2f}", "start")
        body += f'<rect x="164" y="{20 * row_index + 4}" width="{width:.1f}" height="14" fill="{COLOURS["personal"]}"/>'
    return render_svg(title, body, height=20 * len(scores_by_name) + 4)


def draw_timeline(title: str, message_counts: Sequence[int], start_label: str, end_label: str) -> str:
    """Return an SVG histogram of `message_counts` named `title`, with an axis from `start_label` to `end_label`."""
    step = _WIDTH / len(message_counts)
    max_count = max(*message_counts, 1)
    bars = "".join(
        f"M{index * step:.0f} 50h{step - 1:.0f}v-{max(46 * count / max_count, 2):.0f}h-{step - 1:.0f}z"
        for index, count in enumerate(message_counts)
        if count
    )

    body = f'<path d="M0 50.5H{_WIDTH}" class="grid" stroke="{_GRID_COLOUR}"/>'
    body += f'<path d="{bars}" fill="{COLOURS["bulk"]}"/>'
    body += render_text(_WIDTH / 2, 66, f"tallest bar: {max_count:,} messages")
    body += render_text(0, 66, start_label, "start")
    body += render_text(_WIDTH, 66, end_label, "end")
    return render_svg(title, body, height=70)
