"""Panels of bars side by side, as SVG. Fanfold's bars stand out."""

MARGIN, LETTER, PANEL, BAR, TOP, ROW = 16, 7, 270, 210, 70, 30


def text(x, y, words, more=""):
    return f'<text x="{x}" y="{y}"{more}>{words}</text>'


def draw(title, panels):
    """`panels` gives for each heading the same names, each with its figure."""
    names = next(iter(panels.values()))
    left = 3 * MARGIN + LETTER * max(map(len, names))
    size = f'width="{left + PANEL * len(panels)}" height="{TOP + ROW * len(names) + 8}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14" '
        'fill="#1d2230">',
        f'<rect {size} rx="8" fill="#fff"/>',
        text(MARGIN, 28, title, ' font-weight="bold"'),
        *(text(MARGIN, TOP + ROW * row + 16, name) for row, name in enumerate(names)),
    ]
    for column, (heading, figures) in enumerate(panels.items()):
        x = left + PANEL * column
        parts.append(text(x, TOP - 12, heading))
        for row, (name, figure) in enumerate(figures.items()):
            y, width = TOP + ROW * row, round(BAR * figure / max(figures.values()))
            colour = "#5048cf" if name.startswith("Fanfold") else "#858a99"
            parts += [
                f'<rect x="{x}" y="{y}" width="{width}" height="22" rx="3" fill="{colour}"/>',
                text(x + width + 8, y + 16, round(figure, 1)),
            ]
    return "\n".join([*parts, "</svg>\n"])
