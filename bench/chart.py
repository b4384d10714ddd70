"""Draws the rates that have a target: `python -m bench.chart .cache/bench.json > chart.svg`."""

import json
import math
import sys
from html import escape
from pathlib import Path

from bench.framework import Result

LEFT, WIDTH, ROW, TOP = 330, 440, 28, 44


def chart(results):
    most = 2 ** math.ceil(math.log2(max(result.ratio for result in results) * 1.2))
    bottom = TOP + ROW * len(results)

    def x(ratio):
        return round(LEFT + WIDTH * math.log2(2 * max(ratio, 0.5)) / math.log2(2 * most))

    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 30}" '
        f'height="{bottom + 30}" font-family="sans-serif" font-size="13" fill="#1b1f33">'
    )
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield (
        '<text x="12" y="22" font-weight="bold">Messages a second, as a multiple of '
        "ActiveMQ's (log scale; the mark is the target)</text>"
    )
    for power in range(int(math.log2(most)) + 1):
        at, colour = x(2**power), "#d9dce6" if power else "#1b1f33"
        yield f'<path d="M{at} {TOP - 6}V{bottom}" stroke="{colour}"/>'
        yield f'<text x="{at}" y="{bottom + 18}" text-anchor="middle">{2**power}×</text>'
    for row, result in enumerate(results):
        y, end = TOP + ROW * row, x(result.ratio)
        colour = "#c77700" if result.missed else "#4650dc"
        label_at = max(end, x(result.at_least)) + 6
        yield f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{escape(result.name)}</text>'
        yield f'<rect x="{LEFT}" y="{y}" width="{end - LEFT}" height="18" fill="{colour}"/>'
        yield f'<path d="M{x(result.at_least)} {y - 3}v24" stroke="#1b1f33" stroke-width="2"/>'
        yield f'<text x="{label_at}" y="{y + 14}">{result.ratio:.1f}×</text>'
    yield "</svg>"


if __name__ == "__main__":
    measured = (
        Result(**row) for path in sys.argv[1:] for row in json.loads(Path(path).read_text())
    )
    rates = [r for r in measured if r.at_least and r.unit == "msg/s" and "ActiveMQ" in r.against]
    print(*chart(rates), sep="\n")
