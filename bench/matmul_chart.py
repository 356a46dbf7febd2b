"""Draws the figures that matmul.py last measured.

python bench/matmul_chart.py [build/matmul.json] [-o docs/images/matmul.svg]
"""

import argparse
import json
from html import escape
from pathlib import Path
from typing import Any

from matmul import find
from timing import PROGRAM

LABELS = {
    "t2s2": "npu-pack t2s v2",
    "t2": "npu-pack t2",
    "IQ2_BN_R4": "ik_llama.cpp IQ2_BN_R4",
    "IQ2_BN": "ik_llama.cpp IQ2_BN",
    "TQ2_0": "llama.cpp TQ2_0",
}
LEFT, TOP, PANEL, LONGEST_BAR, ROW = 175, 88, 215, 155, 26  # pixels
INK, FAINT, OUR_BAR, PEER_BAR = "#1f2328", "#59636e", "#0969da", "#afb8c1"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def bar(x: float, y: float, width: float, fill: str, label: str) -> list[str]:
    shape = f'<rect x="{x}" y="{y}" width="{width:.1f}" height="18" fill="{fill}"/>'
    return [shape, text(x + width + 6, y + 14, label)]


def framed(shapes: list[str], width: int, height: int) -> str:
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'font-family="system-ui, sans-serif" font-size="13" fill="{INK}">'
    )
    return "\n".join(
        [opening, f'<rect width="{width}" height="{height}" fill="#fff"/>', *shapes, "</svg>\n"]
    )


def panel(report: Any, formats: list[str], m: int, left: int) -> list[str]:
    """One M's bars, on a scale of their own."""
    rows = [find(report, fmt, m) for fmt in formats]
    scale = LONGEST_BAR / max(row["median_ms"] for row in rows)
    shapes = [text(left, TOP - 10, f"M = {m}", 'font-weight="600"')]
    for i, row in enumerate(rows):
        y, width = TOP + i * ROW, row["median_ms"] * scale
        fill = PEER_BAR if row["name"] == "peer" else OUR_BAR
        shapes += bar(left, y, width, fill, f"{row['median_ms']:#.3g}".rstrip("."))
    if m == 1:
        x, bottom = left + find(report, None, None)["median_ms"] * scale, TOP + len(rows) * ROW
        shapes.append(
            f'<path d="M{x:.1f} {TOP - 4}V{bottom}" stroke="{INK}" stroke-dasharray="3"/>'
        )
        shapes.append(
            text(x, bottom + 14, "just reading the bytes", f'text-anchor="middle" fill="{FAINT}"')
        )
    return shapes


def draw(report: Any) -> str:
    batches = sorted({row["m"] for row in report["results"] if row["m"]})
    formats = [fmt for fmt in LABELS if find(report, fmt, batches[0])]
    width, height = LEFT + len(batches) * PANEL, TOP + len(formats) * ROW + 28
    shape = f"K = {report['k']}, N = {report['n']}"
    method = f"{shape}, one thread, {report['cpu'].upper()}, medians of one interleaved run"
    shapes = [
        text(
            16,
            26,
            "Ternary matmul in milliseconds; shorter is faster",
            'font-size="16" font-weight="600"',
        ),
        text(16, 46, method, f'fill="{FAINT}"'),
    ]
    for i, fmt in enumerate(formats):
        shapes.append(text(LEFT - 10, TOP + i * ROW + 14, LABELS[fmt], 'text-anchor="end"'))
    for i, m in enumerate(batches):
        shapes += panel(report, formats, m, LEFT + i * PANEL)
    return framed(shapes, width, height)


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws the matmul benchmark's figures.")
    parser.add_argument("figures", nargs="?", type=Path, default=PROGRAM.parent / "matmul.json")
    parser.add_argument("-o", "--output", type=Path, default=PROGRAM.parent / "matmul.svg")
    args = parser.parse_args()
    args.output.write_text(draw(json.loads(args.figures.read_text())))
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()
