"""Charts as inline SVG. Styles are in the report's style sheet, by class."""

import math
from collections.abc import Iterable

import numpy as np
from markupsafe import Markup, escape
from numpy.typing import ArrayLike

from models.arrays import Floats

# Coordinates are whole numbers, two to a pixel of the screen, which keeps the file small.
WIDTH, WIDE, HEIGHT = 960, 1920, 470
_TOP, _RIGHT, _BOTTOM, _LEFT = 44, 30, 76, 100
_LETTER = 13


class SvgChart:
    """What lies outside the ranges is cut off."""

    def __init__(
        self,
        x_range: tuple[float, float],
        y_range: tuple[float, float],
        width: int = WIDTH,
        height: int = HEIGHT,
        left: int = _LEFT,
    ) -> None:
        self._x_range, self._y_range = ((low, high if high > low else low + 1) for low, high in (x_range, y_range))
        self._width, self._height, self._left = width, height, left
        self._across, self._down = width - left - _RIGHT, height - _TOP - _BOTTOM
        self._marks: list[str] = []
        self._frame: list[str] = []
        self._key_at = left

    def line(self, x: ArrayLike, y: ArrayLike, style: str, step: int = 4) -> None:
        """Of the points within `step` of each other from left to right, the highest and the lowest are drawn."""
        points = self._points(x, y)
        if len(points) > 2 * self._across // step:
            column = points[:, 0] // step
            order = np.lexsort((points[:, 1], column))
            edges = np.diff(column[order], prepend=column.min() - 1, append=column.max() + 1) != 0
            points = points[np.sort(order[edges[:-1] | edges[1:]])]
        self._path(_joined(points), f"line {style}")

    def band(self, x: Floats, low: Floats, high: Floats, style: str) -> None:
        self._path(_joined(self._points(np.r_[x, x[::-1]], np.r_[low, high[::-1]])), style)

    def dots(self, x: ArrayLike, y: ArrayLike, style: str) -> None:
        """Those beyond the ranges are drawn at the edge."""
        points = self._points(x, y).clip(5, [self._across - 5, self._down - 5])
        points = points[np.unique(points // 6, axis=0, return_index=True)[1]]
        self._path("".join(f"M{x} {y}h0" for x, y in points.tolist()), f"dots {style}")

    def key(self, text: str, style: str) -> None:
        shape = "m14 0h0" if "dots" in style else "h28"
        self._frame.append(f'<path class="{style}" d="M{self._key_at} 18{shape}"/>')
        self._text(self._key_at + 36, 26, text, "start")
        self._key_at += 60 + _LETTER * len(text)

    def row_name(self, y: float, text: str) -> None:
        most = self._left // _LETTER - 2
        shown = text if len(text) <= most else f"{text[: most - 1]}…"
        self._text(self._left - 14, _TOP + self._points(0, y)[0, 1] + 8, shown, "end")

    def svg(self, title: str, x_label: str, y_label: str | None) -> Markup:
        """Without `y_label` there is no scale on the left."""
        bottom, grid = _TOP + self._down, ""
        for value in _ticks(*self._x_range, self._across // 130):
            grid += f"M{(x := self._left + self._points(value, 0)[0, 0])} {_TOP}V{bottom}"
            self._text(x, bottom + 30, f"{value:g}")
        for value in _ticks(*self._y_range, self._down // 55) if y_label else ():
            grid += f"M{self._left} {(y := _TOP + self._points(0, value)[0, 1])}h{self._across}"
            self._text(self._left - 10, y + 8, f"{value:g}", "end")
        self._text(self._left + self._across // 2, self._height - 10, x_label)
        if y_label:
            middle = _TOP + self._down // 2
            self._frame.append(f'<text transform="translate(22 {middle})rotate(-90)">{escape(y_label)}</text>')
        return Markup(
            f'<svg class="chart" role="img" aria-label="{escape(title)}" viewBox="0 0 {self._width} {self._height}">'
            f'<path class="grid" d="{grid}"/>{"".join(self._frame)}'
            f'<svg x="{self._left}" y="{_TOP}" width="{self._across}" height="{self._down}">'
            f"{''.join(self._marks)}</svg></svg>"
        )

    def _points(self, x: ArrayLike, y: ArrayLike) -> np.ndarray:
        low, high = np.array([self._x_range, self._y_range[::-1]]).T
        points = (np.column_stack([x, y]) - low) / (high - low) * [self._across, self._down]
        whole: np.ndarray = points[np.isfinite(points).all(axis=1)].clip(-1e6, 1e6).round().astype(int)
        return whole

    def _path(self, data: str, style: str) -> None:
        if data:
            self._marks.append(f'<path class="{style}" d="{data}"/>')

    def _text(self, x: int, y: int, text: str, anchor: str = "") -> None:
        style = f' class="{anchor}"' if anchor else ""
        self._frame.append(f'<text x="{x}" y="{y}"{style}>{escape(text)}</text>')


def _joined(points: np.ndarray) -> str:
    if len(points) < 2:
        return ""
    steps = " ".join(map(str, np.diff(points, axis=0).ravel().tolist()))
    return f"M{points[0, 0]} {points[0, 1]}l{steps}".replace(" -", "-")


def _ticks(low: float, high: float, most: int) -> Iterable[float]:
    power = 10 ** math.floor(math.log10((high - low) / most))
    step = next(each * power for each in (1, 2, 5, 10, 20) if (high - low) / (each * power) <= most)
    return (count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1))
