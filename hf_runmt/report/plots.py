"""Learning curves."""

import base64
import io
from collections.abc import Mapping, Sequence

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

Curves = Mapping[str, Sequence[tuple[float, float]]]


def plot(title: str, curves: Curves, marks: Sequence[int] = ()) -> str:
    """Draw `curves` as an SVG picture in a data URL. `marks` are the steps at which a stage ends."""
    figure = Figure(figsize=(6.4, 3.2))
    axes = figure.add_axes((0.08, 0.14, 0.62, 0.76))
    axes.set_prop_cycle(cycler(linestyle=["-", "--", ":"]) * matplotlib.rcParamsDefault["axes.prop_cycle"])
    for label, points in curves.items():
        axes.plot(*zip(*points, strict=True), label=label, marker=".", markersize=4, linewidth=1.2)
    for step in marks:
        axes.axvline(step, color="0.8", linewidth=0.8, zorder=0)
    axes.set_title(title, loc="left", fontsize=11)
    axes.set_xlabel("step", fontsize=9)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    size = min(8, 130 / len(curves))  # in points, so that a long legend fits the height
    figure.legend(loc="upper left", bbox_to_anchor=(0.71, 0.95), fontsize=size, frameon=False)
    picture = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "hf_runmt"}):
        figure.savefig(picture, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
