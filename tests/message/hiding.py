"""Ways to hide text in HTML. Each is a template in which FILLER stands for the hidden text."""

_STYLES = {
    "display": "display:none",
    "visibility": "visibility:hidden",
    "opacity": "opacity:.01",
    "tiny font": "font-size:2px",
    "font shorthand": "font:0/0 a",
    "zero height": "max-height:0;overflow:hidden",
    "zero width": "width:0;overflow:hidden",
    "off-screen position": "position:absolute;left:-9999px",
    "off-screen margin": "margin-left:-9999px;width:500px",
    "off-screen indent": "text-indent:-99999px;white-space:nowrap",
    "transparent": "color:transparent",
    "nearly white": "color:rgb(253,253,250)",
    "background's color": "color:#25c;background:#2255cc",
    "escapes and comments": r"d\69splay:/**/n\6f ne",
    "zero scale": "transform:scale(0)",
}
TEMPLATES = {
    **{name: f'<div style="{style}">FILLER</div>' for name, style in _STYLES.items()},
    "hidden attribute": "<p hidden>FILLER</p>",
    "title": "<title>FILLER</title>",
    "font attribute": "<table bgcolor=navy><td><font color=000080>FILLER</font></table>",
    "inherited size": '<div style="font-size:9px"><b style="font-size:.1em">FILLER</b></div>',
    "class rule": '<style>.zq{display:none}</style><div class="a zq">FILLER</div>',
    "descendant rule": "<style>#zq p>b{color:#fff}</style><div id=zq><p><b>FILLER</b></p></div>",
    "attribute rule": "<style>[data-zq]{opacity:0}</style><div data-zq>FILLER</div>",
    "media query": "<style>@media(min-width:1px){#zq{display:none}}</style><p id=zq>FILLER</p>",
}
