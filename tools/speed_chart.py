"""Draws speed ratios as an SVG bar chart."""

from html import escape

# By phase; a case may lack one.
Ratios = dict[str, float]

PHASES = {"prefill": ("Prefill", "#1f6feb"), "decode": ("Decoding", "#d97706")}
WIDTH = 760
LEFT = 290  # of the bars
TOP = 64
BAR = 13
GAP = 9


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR - 2}" fill="{colour}"/>'


def draw_chart(cases: dict[str, Ratios]) -> str:
    unit = (WIDTH - LEFT - 60) / max(1, *(max(ratios.values()) for ratios in cases.values()))
    title = "suri's speed over ik_llama.cpp's, on two CPU cores"
    shapes = [text(16, 26, title, 'font-size="16" font-weight="bold"')]
    for index, (label, colour) in enumerate(PHASES.values()):
        shapes += [bar(16 + 90 * index, 39, BAR, colour), text(34 + 90 * index, 49, label)]
    y = TOP
    for name, ratios in cases.items():
        shapes.append(text(LEFT - 8, y + BAR * len(ratios) / 2 + 3, name, 'text-anchor="end"'))
        for phase, ratio in ratios.items():
            shapes.append(bar(LEFT, y, ratio * unit, PHASES[phase][1]))
            shapes.append(text(LEFT + max(ratio, 1) * unit + 5, y + 10, f"{ratio:.2f}x"))
            y += BAR
        y += GAP
    shapes.append(f'<path d="M{LEFT + unit:.0f} {TOP - 8}V{y}" stroke="#24292f"/>')
    shapes.append(text(LEFT + unit, TOP - 14, "ik_llama.cpp", 'text-anchor="middle"'))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + GAP}" '
            'font-family="sans-serif" font-size="12" fill="#24292f">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
