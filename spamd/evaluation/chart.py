"""Compute the geometry of the report's charts. templates/chart.svg renders it."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

type Point = tuple[float, float]


class Axis(NamedTuple):
    """An axis from its first tick to its last. Values outside that range are clamped."""

    title: str
    ticks: Sequence[float]
    is_percent: bool = False
    is_log: bool = False

    def scale_value(self, value: float, start: float, end: float) -> float:
        """Map `value` to a coordinate between `start` and `end`."""
        low, high = self.ticks[0], self.ticks[-1]
        value = min(max(value, low), high)
        if self.is_log:
            value, low, high = math.log(value), math.log(low), math.log(high)
        return round(start + (end - start) * (value - low) / (high - low), 1)

    def format_tick(self, tick: float) -> str:
        if self.is_percent:
            return f"{tick * 100:g}%"
        return f"{tick:,.0f}" if tick == round(tick) else ""


def compute_log_ticks(low: float, high: float) -> list[float]:
    """Return at least two powers of ten that span the positive values `low` to `high`."""
    min_exponent = math.floor(math.log10(low))
    max_exponent = max(math.ceil(math.log10(high)), min_exponent + 1)
    return [10.0**exponent for exponent in range(min_exponent, max_exponent + 1)]


class Chart:
    """The `add_` methods take data values, and store shapes in SVG coordinates."""

    WIDTH, HEIGHT = 480, 320
    LEFT, RIGHT, TOP, BOTTOM = 64, 460, 30, 272  # the plot area

    def __init__(self, x_axis: Axis, y_axis: Axis) -> None:
        self.x_axis, self.y_axis = x_axis, y_axis
        self.lines: list[tuple[str, list[Point]]] = []  # CSS class, points
        self.markers: list[tuple[str, float, float, str]] = []  # CSS class, x, y, tooltip
        self.bars: list[tuple[str, float, float, float]] = []  # CSS class, left, right, top
        self.legend: list[tuple[str, float, str]] = []  # CSS class, x, label
        self._next_legend_x = self.LEFT

    def scale_x(self, x: float) -> float:
        return self.x_axis.scale_value(x, self.LEFT, self.RIGHT)

    def scale_y(self, y: float) -> float:
        return self.y_axis.scale_value(y, self.BOTTOM, self.TOP)

    def add_line(self, points: Iterable[Point], css_class: str) -> None:
        distinct_points = dict.fromkeys((self.scale_x(x), self.scale_y(y)) for x, y in points)
        self.lines.append((css_class, list(distinct_points)))

    def add_marker(self, x: float, y: float, css_class: str, tooltip: str) -> None:
        self.markers.append((css_class, self.scale_x(x), self.scale_y(y), tooltip))

    def add_bar(self, start: float, end: float, height: float, css_class: str) -> None:
        self.bars.append((css_class, self.scale_x(start), self.scale_x(end), self.scale_y(height)))

    def add_legend_entry(self, label: str, css_class: str) -> None:
        self.legend.append((css_class, self._next_legend_x, label))
        self._next_legend_x += 35 + 6 * len(label)
