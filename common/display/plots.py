"""The reports' plots."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from common.card import Category
from common.display.report import Picture

# Class names are text, even with dollar signs in them.
_style = matplotlib.rc_context(
    {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
)


def _picture(figure: Figure) -> Picture:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Picture(np.asarray(canvas.buffer_rgba())[..., :3].copy(), photo=False)


@_style
def training_curves(rows: list[dict[str, str]], scores: list[str]) -> Picture:
    figure = Figure((11.8, 2.9), layout="constrained")
    panels = {"loss": ["loss"], "validation": scores, "learning rate": ["lr"], "images a second": ["images_per_second"]}
    for axes, (title, columns) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for column in columns:
            axes.plot(*_points(rows, "epoch", column), ".-", label=column)
        axes.set(title=title, xlabel="epoch", ylim=(0, 1.05 * axes.get_ylim()[1]))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        if columns is scores:
            axes.legend(frameon=False)
    return _picture(figure)


@_style
def run_curves(histories: dict[str, list[dict[str, str]]], score: str) -> Picture:
    figure = Figure((11.8, 3.6), layout="constrained")
    panels = ("loss", "epoch"), (score, "epoch"), (score, "seconds")
    for axes, (column, along) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        lines = [axes.plot(*_points(rows, along, column), ".-")[0] for rows in histories.values()]
        axes.set(title=column, xlabel=along)
    figure.legend(lines, [name[:40] for name in histories], loc="outside right upper", frameon=False)
    return _picture(figure)


def _plain_numbers(*axes: Axis) -> None:
    """A logarithmic axis writes its own in the mathematical notation that is turned off here."""
    for axis in axes:
        axis.set_major_formatter(EngFormatter(sep=""))
        axis.set_minor_formatter(NullFormatter())


def _points(rows: list[dict[str, str]], along: str, column: str) -> np.ndarray:
    return np.array([(row[along], row[column]) for row in rows if row.get(column)], float).reshape(-1, 2).T


@_style
def class_curves(x: np.ndarray, curves: np.ndarray, classes: Sequence[Category], labels: tuple[str, str]) -> Picture:
    figure = Figure((5.8, 4), layout="constrained")
    axes = figure.subplots()
    lines = [
        axes.plot(x, curve, color=item.colour, linewidth=1)[0] for curve, item in zip(curves, classes, strict=True)
    ]
    lines += axes.plot(x, curves.mean(0), color="black", linewidth=2.5)
    axes.set(xlabel=labels[0], ylabel=labels[1], xlim=(0, 1), ylim=(0, 1.02))
    if len(classes) <= 22:
        figure.legend(lines, [*(item.name[:24] for item in classes), "mean"], loc="outside right upper", frameon=False)
    return _picture(figure)


@_style
def class_bars(counts: dict[str, np.ndarray], classes: Sequence[Category], unit: str) -> Picture:
    """A bar for each class in each split."""
    figure = Figure((5.8, min(max(4, 0.28 * len(classes)), 40)), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(counts)
    for number, (split, own) in enumerate(counts.items()):
        axes.barh(np.arange(len(classes)) - 0.4 + (number + 0.5) * height, own, height, label=split)
    axes.set_yticks(range(len(classes)), [item.name[:24] for item in classes])
    axes.set(xlabel=unit, xscale="symlog", ylim=(len(classes) - 0.5, -0.5))
    _plain_numbers(axes.xaxis)
    figure.legend(loc="outside upper center", ncols=len(counts), frameon=False)
    return _picture(figure)


@_style
def box_sizes(sides: np.ndarray, labels: np.ndarray, classes: Sequence[Category]) -> Picture:
    figure = Figure((5.8, 4), layout="constrained")
    axes, lines = figure.subplots(), []
    for label, item in enumerate(classes):
        own = sides[labels == label]
        lines += axes.loglog(
            *own[:: len(own) // 500 + 1].clip(min=1).T,
            ".",
            color=item.colour,
            markersize=4,
            zorder=2 + 1 / (len(own) + 1),
        )
    axes.set(xlabel="width, px", ylabel="height, px")
    _plain_numbers(axes.xaxis, axes.yaxis)
    for axis in (axes.xaxis, axes.yaxis):  # Sizes often lie within one power of ten.
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    if len(classes) <= 22:
        figure.legend(lines, [item.name[:24] for item in classes], loc="outside right upper", frameon=False)
    return _picture(figure)


@_style
def confusion_matrix(counts: np.ndarray, names: Sequence[str]) -> Picture:
    """Rows are truths, shown as shares of the row."""
    side = min(3.5 + 0.3 * len(names), 12)
    figure = Figure((side, side * 0.92), layout="constrained")
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(len(names)), [name[:24] for name in names], rotation=45, ha="right")
    axes.set_yticks(range(len(names)), [name[:24] for name in names])
    axes.set(xlabel="predicted", ylabel="true")
    for row, column in np.argwhere(shares >= 0.005) if len(names) <= 30 else []:
        share = shares[row, column]
        axes.text(
            column, row, f"{share:.0%}", ha="center", va="center", size=8, color="white" if share > 0.5 else "black"
        )
    return _picture(figure)
