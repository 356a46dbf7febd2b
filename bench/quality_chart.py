"""Draws the figures of quality.py.

python bench/quality.py --chart docs/images/quality.svg
"""

from matmul_chart import FAINT, OUR_BAR, PEER_BAR, ROW, TOP, bar, framed, text

LABELS = {
    "minmax": "min-max",
    "peer": "llama.cpp, importance matrix",
    "default": "npu-pack",
    "calibrate": "npu-pack --calibrate",
}
LEFT, PANEL, LONGEST_BAR = 205, 300, 235  # pixels


def draw(figures: dict[str, dict[str, float]]) -> str:
    scale = LONGEST_BAR / max(row["minmax"] for row in figures.values())
    shapes = [
        text(
            16,
            26,
            "KL divergence from the source, as q4_1; shorter is better",
            'font-size="16" font-weight="600"',
        ),
        text(
            16,
            46,
            "Nats a token, on text that no method was calibrated or tuned on",
            f'fill="{FAINT}"',
        ),
    ]
    for i, label in enumerate(LABELS.values()):
        shapes.append(text(LEFT - 10, TOP + i * ROW + 14, label, 'text-anchor="end"'))
    for panel, (size, row) in enumerate(figures.items()):
        left = LEFT + panel * PANEL
        shapes.append(text(left, TOP - 10, f"SmolLM2-{size}-Instruct", 'font-weight="600"'))
        for i, name in enumerate(LABELS):
            fill = OUR_BAR if name in ("default", "calibrate") else PEER_BAR
            shapes += bar(left, TOP + i * ROW, row[name] * scale, fill, f"{row[name]:.3f}")
    return framed(shapes, LEFT + len(figures) * PANEL, TOP + len(LABELS) * ROW + 12)
