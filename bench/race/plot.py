"""Draws Outrider's speed over vLLM's for each load, from the JSON of one race or of several."""

import argparse
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bench.race.plan import LOADS
from bench.serving.plot import svg_document, svg_text

WIDTH, LEFT, RIGHT, TOP = 680, 140, 630, 68
BAR, GAP = 13, 10
TICK = 0.25
# By the end of the servers' names: the label and the colour.
SERIES = {
    "": ("bfloat16", "#999999"),
    "_eagle3": ("bfloat16, EAGLE-3", "#e69f00"),
    "_fp8_eagle3": ("FP8, EAGLE-3", "#0072b2"),
}

Ratios = dict[str, dict[str, float]]  # by load, and then by series


def speed_ratios(figures: Mapping[str, Any]) -> Ratios:
    """Above 1, Outrider is faster. A load counts wherever both servers ran it."""
    ratios: Ratios = {}
    for load in LOADS:
        for series in SERIES:
            ours, theirs = (figures.get(p + series, {}).get(load) for p in ("outrider", "vllm"))
            if ours and theirs:
                ratios.setdefault(load, {})[series] = _speed(ours) / _speed(theirs)
    return ratios


def _speed(figures: Mapping[str, float]) -> float:
    return figures.get("tokens_per_second") or 1 / figures["first_token_ms"]


def draw(ratios: Ratios, gpu: str) -> str:
    """Bars start at 1, so that a loss points the other way."""
    values = [1, *(ratio for bars in ratios.values() for ratio in bars.values())]
    ticks = range(math.ceil(min(values) / TICK) - 1, math.floor(max(values) / TICK) + 2)

    def x(ratio: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (ratio / TICK - ticks[0]) / (len(ticks) - 1), 1)

    bottom = TOP + sum(GAP + BAR * len(bars) for bars in ratios.values()) + GAP
    parts = [
        svg_text(WIDTH / 2, 24, f"Outrider's speed over vLLM's, constructed 8B model, {gpu}"),
        *_legend(ratios),
    ]
    for ratio in (TICK * tick for tick in ticks):
        colour = "black" if ratio == 1 else "#dddddd"
        parts.append(f'<path d="M{x(ratio)} {TOP}V{bottom}" stroke="{colour}"/>')
        parts.append(svg_text(x(ratio), bottom + 18, f"{ratio:.2f}×"))
    y = TOP
    for load, bars in ratios.items():
        y += GAP
        parts.append(svg_text(LEFT - 24, y + BAR * len(bars) / 2 + 4, load, "end"))
        for series, ratio in bars.items():
            begin, end = sorted((x(1), x(ratio)))
            size = f'width="{end - begin:.1f}" height="{BAR - 1}"'
            parts.append(f'<rect x="{begin}" y="{y}" {size} fill="{SERIES[series][1]}"/>')
            parts.append(svg_text(end + 5, y + BAR - 2, f"{ratio:.2f}", "start"))
            y += BAR
    return svg_document(WIDTH, bottom + 30, parts)


def _legend(ratios: Ratios) -> Iterator[str]:
    shown = [series for series in SERIES if any(series in bars for bars in ratios.values())]
    for place, series in enumerate(shown):
        label, colour = SERIES[series]
        left = LEFT + 170 * place
        yield f'<path d="M{left} 48h18" stroke="{colour}" stroke-width="{BAR - 1}"/>'
        yield svg_text(left + 24, 52, label, "start")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.race.plot", description=__doc__)
    parser.add_argument("json", type=Path, nargs="+", help="a later file's servers win")
    parser.add_argument("svg", type=Path)
    options = parser.parse_args()
    runs = [json.loads(file.read_text()) for file in options.json]
    gpus = {run["gpu"] for run in runs if "gpu" in run}
    if len(gpus) != 1:
        parser.error(f"the files must name one GPU, not {sorted(gpus)}")
    ratios = speed_ratios({name: figure for run in runs for name, figure in run.items()})
    if not ratios:
        parser.error("no load has figures of both Outrider and vLLM")
    options.svg.write_text(draw(ratios, gpus.pop()), encoding="utf-8")


if __name__ == "__main__":
    main()
