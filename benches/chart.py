"""Draws speed-ups as an SVG: a bar for each backend from 1×, on a log scale, in two panels side by side."""

import math
from collections.abc import Iterator, Mapping
from html import escape

# A heading's rows, and each row's speed-up by backend.
Groups = Mapping[str, Mapping[str, Mapping[str, float]]]

COLOURS = {"CUDA": "#2f81f7", "Vulkan": "#db6d28"}
TICKS = {1 / 16: "1/16", 1 / 4: "1/4", 1: "1×", 4: "4×", 16: "16×"}
# Lengths, in pixels. A panel is names, then bars, then a column of figures for each backend.
MARGIN, TOP, LINE, BAR = 14, 58, 17, 6
NAMES, BARS, FIGURE = 165, 190, 48
PANEL = NAMES + BARS + FIGURE * len(COLOURS)
# The picture has its own background, so it is readable whichever scheme the page around it has.
STYLE = (
    "text{font:12px system-ui,sans-serif;fill:#1f2328}.bold{font-weight:600}.loss{fill:#cf222e}"
    ".page{fill:#fff}.stripe{fill:#f3f5f7}line{stroke:#8c959f}"
    "@media(prefers-color-scheme:dark){text{fill:#e6edf3}.loss{fill:#ff7b72}.page{fill:#0d1117}.stripe{fill:#171d25}}"
)


def figure(speed_up: float) -> str:
    return f"{speed_up:.2f}" if speed_up < 9.995 else f"{speed_up:.1f}"


def text(x: float, y: float, words: str, anchor: str = "start", style: str = "plain") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" class="{style}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, paint: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.0f}" width="{width:.1f}" height="{height}" {paint}/>'


def line_count(groups: Groups) -> int:
    return sum(1 + len(rows) for rows in groups.values())


def panel(left: int, groups: Groups, octaves: float) -> Iterator[str]:
    """The bars reach so many doublings to either side."""

    def position(speed_up: float) -> float:
        return left + NAMES + BARS / 2 * (1 + math.log2(speed_up) / octaves)

    def row(top: int, name: str, speed_ups: Mapping[str, float]) -> Iterator[str]:
        yield text(left + 4, top + 13, name)
        for place, (backend, colour) in enumerate(COLOURS.items()):
            if speed_up := speed_ups.get(backend):
                start, end = sorted((position(1), position(speed_up)))
                yield box(start, top + 2 + place * (BAR + 1), max(end - start, 1), BAR, f'fill="{colour}"')
                style = "loss" if float(figure(speed_up)) < 1 else "plain"
                yield text(left + NAMES + BARS + FIGURE * (place + 1) - 4, top + 13, figure(speed_up), "end", style)

    top = TOP
    for heading, rows in groups.items():
        yield text(left + 4, top + 13, heading, style="bold")
        for number, (name, speed_ups) in enumerate(rows.items()):
            top += LINE
            if number % 2 == 0:
                yield box(left, top, PANEL, LINE, 'class="stripe"')
            yield from row(top, name, speed_ups)
        top += LINE
    for tick, label in TICKS.items():
        x, opacity = position(tick), 1 if tick == 1 else 0.3
        yield f'<line x1="{x:.1f}" x2="{x:.1f}" y1="{TOP}" y2="{top}" opacity="{opacity}"/>'
        yield text(x, TOP - 5, label, "middle")
    for place, (backend, colour) in enumerate(COLOURS.items()):
        right = left + NAMES + BARS + FIGURE * (place + 1)
        yield text(right - 2, TOP - 5, backend, "end")
        yield box(right - FIGURE + 6, TOP, FIGURE - 8, BAR, f'fill="{colour}"')


def draw(title: str, groups: Groups) -> str:
    """The first half of the groups goes on the left."""
    entries = list(groups.items())
    halves = [dict(entries[: len(entries) // 2]), dict(entries[len(entries) // 2 :])]
    speed_ups = [speed_up for rows in groups.values() for row in rows.values() for speed_up in row.values()]
    octaves = max(abs(math.log2(speed_up)) for speed_up in [*speed_ups, *TICKS]) + 0.25
    width, height = 2 * PANEL + 3 * MARGIN, TOP + LINE * max(map(line_count, halves)) + MARGIN
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        f"<title>{escape(title)}</title>",
        f"<style>{STYLE}</style>",
        box(0, 0, width, height, 'rx="6" class="page"'),
        text(MARGIN + 4, 26, title, style="bold"),
        *panel(MARGIN, halves[0], octaves),
        *panel(2 * MARGIN + PANEL, halves[1], octaves),
        "</svg>",
    ]
    return "\n".join(shapes) + "\n"
