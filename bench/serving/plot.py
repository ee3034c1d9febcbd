"""Draws the speed-up over plain decoding against concurrency, from the JSON of bench/run."""

import argparse
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

from bench.serving.throughput import LOADS, LONGEST_FIXED

WIDTH, HEIGHT = 680, 380
LEFT, RIGHT, TOP, BOTTOM = 56, 650, 76, 326  # of the plotting area
TICK = 0.5
# By case: the label, the colour and the dashes, which tell the lines apart without colour.
SERIES = {
    "adaptive": ("good head, adaptive", "#0072b2", "none"),
    LONGEST_FIXED: ("good head, always 4 drafts", "#d55e00", "7 4"),
    "useless": ("useless head, adaptive", "#555555", "2 3"),
}


@dataclass(frozen=True)
class Axes:
    top_speedup: float

    def x(self, concurrency: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * math.log(concurrency, max(LOADS)), 1)

    def y(self, speedup: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * speedup / self.top_speedup, 1)


def draw(figures: Mapping[str, Any]) -> str:
    speedups = {case: {n: figures[f"{case}_b{n}_speedup"] for n in LOADS} for case in SERIES}
    highest = max(1, *(speedup for line in speedups.values() for speedup in line.values()))
    axes = Axes(TICK * math.ceil(highest / TICK))
    parts = [
        svg_text(WIDTH / 2, 24, f"Speed-up over plain decoding, {figures['gpu']}"),
        *_grid(axes),
    ]
    for place, (case, line) in enumerate(speedups.items()):
        parts += _series(axes, place, case, line)
    return svg_document(WIDTH, HEIGHT, parts)


def _grid(axes: Axes) -> Iterator[str]:
    for tick in range(round(axes.top_speedup / TICK) + 1):
        speedup = tick * TICK
        colour = "black" if speedup == 1 else "#dddddd"
        yield f'<path d="M{LEFT} {axes.y(speedup)}H{RIGHT}" stroke="{colour}"/>'
        yield svg_text(LEFT - 10, axes.y(speedup) + 4, f"{speedup:.1f}×", "end")
    for concurrency in LOADS:
        yield svg_text(axes.x(concurrency), BOTTOM + 20, str(concurrency))
    yield svg_text((LEFT + RIGHT) / 2, BOTTOM + 42, "concurrent streams")


def _series(axes: Axes, place: int, case: str, line: Mapping[int, float]) -> Iterator[str]:
    label, colour, dashes = SERIES[case]
    stroke = f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"'
    points = [(axes.x(n), axes.y(speedup)) for n, speedup in line.items()]
    yield f'<polyline points="{" ".join(f"{x},{y}" for x, y in points)}" {stroke}/>'
    for x, y in points:
        yield f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}"/>'
    key_x = (LEFT, 230, 460)[place]
    yield f'<path d="M{key_x} 48h24" {stroke}/>'
    yield svg_text(key_x + 30, 52, label, "start")


def svg_document(width: int, height: int, parts: list[str]) -> str:
    opening = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        ' font-family="sans-serif" font-size="13">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    return "\n".join([*opening, *parts, "</svg>\n"])


def svg_text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(words)}</text>'


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.serving.plot", description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("svg", type=Path)
    options = parser.parse_args()
    try:
        options.svg.write_text(draw(json.loads(options.json.read_text())), encoding="utf-8")
    except KeyError as name:
        parser.error(f"{options.json} lacks the figure {name}")


if __name__ == "__main__":
    main()
