"""Figures as inline SVG in the page's text colour, which suits light and dark themes."""

import io
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib.figure
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from keyblock.arrays import Array
from keyblock.evaluation.report_content import ReportFigure

MAX_LINE_COUNT = 8

_TEXT_COLOR = "#010203"
_LINE_COLORS = ("#2f7fd1", "#e07b1a", "#2a9d68", "#d6455d", "#9467d6", "#17a5b8", "#a8892b", "#8a8f98")
_MARKERS = "osD^vP<X"
_WIDTH, _PANEL_HEIGHT, _LEGEND_LINE_HEIGHT = 10.0, 2.9, 0.2
_MAX_COLUMN_COUNT = 3
_MAX_FINE_TICK_RATIOS = {"x": 100, "y": 1000}
"""The largest ratio along a logarithmic axis that has room for ticks at 2 and 5."""
_MAX_DOT_COUNT = 1000
_MAX_LABEL_LENGTH = 18
_STYLE: Any = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _TEXT_COLOR),
    "text.parse_math": False, "font.size": 9, "axes.titlesize": 10, "figure.constrained_layout.h_pad": 0.08,
    "legend.borderaxespad": 0, "legend.columnspacing": 1, "legend.handlelength": 1.5,
    "axes.spines.top": False, "axes.spines.right": False, "axes.grid": True,
    "grid.color": _TEXT_COLOR, "grid.alpha": 0.12, "legend.frameon": False, "svg.fonttype": "none",
}  # fmt: skip


@dataclass(frozen=True)
class Line:
    """A line with a label gets markers and a legend entry."""

    label: str
    x: Array
    y: Array


@dataclass(frozen=True)
class Panel:
    title: str
    lines: Sequence[Line]
    dots: tuple[Array, Array] | None = None


def plot_panels(
    title: str, note: str, panels: Sequence[Panel], x_label: str, y_label: str,
    log_axes: str = "", x_ticks: Sequence[int] = (),
) -> ReportFigure:  # fmt: skip
    """Plot `panels` on one y scale, three to a row. `log_axes` names the logarithmic axes."""
    # The salt makes ids reproducible, and distinct from those of the page's other figures.
    with matplotlib.style.context(["default", _STYLE, {"svg.hashsalt": title}]), warnings.catch_warnings():
        # The browser draws the text, with fonts that Matplotlib may lack.
        warnings.simplefilter("ignore", UserWarning)
        canvas, grid = _draw_figure(panels)
        for axes in canvas.axes:
            _configure_axes(axes, log_axes, x_ticks)
            axes.set_xlabel(x_label)
        for axes in grid[:, 0]:
            axes.set_ylabel(y_label)
        if "y" not in log_axes:
            grid[0, 0].set_ylim(bottom=min(grid[0, 0].get_ylim()[0], 0))
        return ReportFigure(title, note, _render_svg(canvas))


def _draw_figure(panels: Sequence[Panel]) -> tuple[matplotlib.figure.Figure, Array]:
    """Draw each panel with a legend below it, or with one shared legend if all have the same labels."""
    columns = min(_MAX_COLUMN_COUNT, len(panels))
    rows, legend_columns = -(-len(panels) // columns), 2 if columns == _MAX_COLUMN_COUNT else 3
    labels = [tuple(_shorten_label(line.label) for line in panel.lines if line.label) for panel in panels]
    has_shared_legend = len(set(labels)) == 1
    legend_lines = 0 if has_shared_legend else -(-max(map(len, labels)) // legend_columns)
    height = rows * (_PANEL_HEIGHT + _LEGEND_LINE_HEIGHT * legend_lines) + 0.4
    canvas = matplotlib.figure.Figure((_WIDTH * (0.7 if columns == 1 else 1), height), layout="constrained")
    grid = canvas.subplots(rows, columns, sharey=True, squeeze=False)
    for axes, panel, panel_labels in zip(grid.flat, panels, labels, strict=False):
        handles = _draw_panel(axes, panel)
        if panel_labels and not has_shared_legend:
            axes.legend(
                handles, panel_labels, loc="upper left", bbox_to_anchor=(0, -0.2), ncols=legend_columns
            )
    if has_shared_legend and labels[0]:
        canvas.legend(handles, labels[0], loc="outside upper center", ncols=MAX_LINE_COUNT)
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    return canvas, grid


def _draw_panel(axes: Axes, panel: Panel) -> list[Line2D]:
    axes.set_title(panel.title, loc="left")
    if panel.dots:
        sampled = slice(None, None, -(-len(panel.dots[0]) // _MAX_DOT_COUNT))
        axes.plot(
            panel.dots[0][sampled], panel.dots[1][sampled], ".", color=_TEXT_COLOR, alpha=0.3, ms=6, mew=0
        )
    handles = []
    for line, color, marker in zip(panel.lines, _LINE_COLORS, _MARKERS, strict=False):
        style: Any = {"marker": marker, "ms": 3.5, "lw": 1.4} if line.label else {"lw": 2.2}
        handles += axes.plot(line.x, line.y, color=color, **style)
    return handles


def _configure_axes(axes: Axes, log_axes: str, x_ticks: Sequence[int]) -> None:
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        if name in log_axes and 0 < axis.get_minpos() < np.inf:
            axes.set(**{f"{name}scale": "log"})
            low, high = axis.get_view_interval()
            axis.set_major_locator(
                LogLocator(subs=(1, 2, 5) if high < _MAX_FINE_TICK_RATIOS[name] * low else (1,))
            )
            axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
            axis.set_minor_locator(NullLocator())
    if x_ticks:
        axes.set_xticks(x_ticks)


def _shorten_label(label: str) -> str:
    label = "".join(filter(str.isprintable, label))
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[:9]}…{label[10 - _MAX_LABEL_LENGTH :]}"


def _render_svg(canvas: matplotlib.figure.Figure) -> str:
    file = io.StringIO()
    canvas.savefig(
        file, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    svg = file.getvalue()
    svg = re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
    return svg.replace(_TEXT_COLOR, "currentColor")
