"""Render bar charts as SVG."""

_LABEL_WIDTH, _MAX_BAR_WIDTH, _ROW_HEIGHT = 150, 420, 24


def render_bar_chart(panels: list[tuple[str, str, dict[str, float]]]) -> str:
    """Render each (title, unit, values by name) in `panels`, highlighting the bar named spamd."""
    shapes, y = [], 4
    for title, unit, values in panels:
        y += _ROW_HEIGHT
        shapes.append(f'<text x="14" y="{y}" font-weight="bold">{title}</text>')
        for name, value in values.items():
            y += _ROW_HEIGHT
            width = round(_MAX_BAR_WIDTH * value / max(values.values()))
            fill = "#0969da" if name == "spamd" else "#afb8c1"
            shapes += [
                f'<text x="{_LABEL_WIDTH - 8}" y="{y}" text-anchor="end">{name}</text>',
                f'<rect x="{_LABEL_WIDTH}" y="{y - 14}" width="{width}" height="18" '
                f'fill="{fill}"/>',
                f'<text x="{_LABEL_WIDTH + width + 8}" y="{y}">{value:,.0f} {unit}</text>',
            ]
        y += 12
    start_tag = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{y + 4}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">'
    )
    background = '<rect width="100%" height="100%" rx="6" fill="white"/>'
    return "\n".join([start_tag, background, *shapes, "</svg>\n"])
