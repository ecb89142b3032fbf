"""Renders ratios as an SVG bar chart that supports light and dark color schemes."""

from html import escape

_ROW_HEIGHT, _LEFT_MARGIN, _BAR_WIDTH_MAX, _TOP_MARGIN = 26, 330, 330, 44
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 } .peer, .note { fill: #59636e }
.better { fill: #1a7f64 } .worse { fill: #b35900 } line { stroke: #59636e; stroke-dasharray: 3 3 }
.background { fill: #fff }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .peer, .note { fill: #9198a1 } .background { fill: #0d1117 }
}
"""


def render_ratios(bars):
    """Return the SVG for `bars`, each `(label, peer, ratio)`. A ratio above 1 is better than the peer."""
    scale = _BAR_WIDTH_MAX / max(ratio for *_, ratio in bars)
    width, height, parity_x = (
        _LEFT_MARGIN + _BAR_WIDTH_MAX + 60,
        _TOP_MARGIN + _ROW_HEIGHT * len(bars) + 8,
        _LEFT_MARGIN + scale,
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img">',
        f'<style>{_STYLE}</style><rect class="background" width="100%" height="100%"/>',
        '<text x="8" y="20" font-weight="600">Times better than the peer</text>',
        f'<text class="note" x="{parity_x:.0f}" y="{_TOP_MARGIN - 10}" text-anchor="middle">1×</text>',
        f'<line x1="{parity_x:.0f}" x2="{parity_x:.0f}" y1="{_TOP_MARGIN - 4}" y2="{height - 6}"/>',
    ]
    for row, (label, peer, ratio) in enumerate(bars):
        row_y, css_class = _TOP_MARGIN + row * _ROW_HEIGHT, "better" if ratio >= 1 else "worse"
        parts += [
            f'<text x="8" y="{row_y + 14}">{escape(label)}</text>',
            f'<text class="peer" x="{_LEFT_MARGIN - 10}" y="{row_y + 14}" text-anchor="end">'
            f"{escape(peer)}</text>",
            f'<rect class="{css_class}" x="{_LEFT_MARGIN}" y="{row_y}" '
            f'width="{ratio * scale:.0f}" height="18" rx="2"/>',
            f'<text x="{_LEFT_MARGIN + max(ratio, 1) * scale + 6:.0f}" y="{row_y + 14}">{ratio:.2f}×</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
