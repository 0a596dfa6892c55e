"""Parses the CSS declarations that can hide text."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

lazy from tinycss2 import color4

from spamd.message.cache import BoundedCache
from spamd.message.css_syntax import (
    Token,
    split_declaration,
    split_declarations,
    tokenize_value,
)

type Color = tuple[float, float, float, float]  # sRGB and alpha, each from 0 to 1
type Properties = dict[str, Any]

DEFAULT_FONT_SIZE = 16.0
BLACK: Color = (0, 0, 0, 1)
TRANSPARENT: Color = (0, 0, 0, 0)
UNKNOWN = "unknown"  # a valid value that is not evaluated, such as var(). It never hides text.
INHERIT = "inherit"

_MAX_GEOMETRY_LENGTH = 100
_PIXELS_PER_UNIT = {
    "px": 1,
    "pt": 4 / 3,
    "pc": 16,
    "in": 96,
    "cm": 37.8,
    "mm": 3.78,
    "q": 0.945,
    "rem": 16,
    **dict.fromkeys(("vw", "vh", "vmin", "vmax"), 10),
}
_EMS_PER_UNIT = {"em": 1, "ex": 0.5, "ch": 0.5}
_FONT_SIZE_KEYWORD = re.compile(r"(?:x+-)?(?:small|large)|medium|initial")
_HEX_COLOR = re.compile("#[0-9a-f]{6}")
_KEYWORDS = {
    "display": re.compile(
        r"none|contents|(?:inline-)?(?:block|flex|grid|table)|inline|list-item|flow-root"
        r"|table-(?:cell|row|caption|(?:row|header|footer)-group)|-webkit-(?:inline-)?(?:box|flex)"
    ),
    "visibility": re.compile("visible|hidden|collapse"),
    "content-visibility": re.compile("visible|hidden|auto"),
    "position": re.compile("static|relative|absolute|fixed|sticky"),
    "float": re.compile("none|left|right"),
    **dict.fromkeys(
        ("overflow", "overflow-x", "overflow-y"), re.compile("visible|hidden|clip|auto|scroll")
    ),
}
# These are common but rarely matter, so their values stay text until they are needed.
_GEOMETRY_PROPERTIES = frozenset(
    """
    width max-width min-width height max-height min-height padding padding-bottom
    padding-right left right top bottom margin margin-left margin-top text-indent clip
    clip-path transform scale filter text-shadow background-clip -webkit-background-clip
    """.split()  # noqa: SIM905
)


class Length(NamedTuple):
    pixels: float
    ems: float = 0


@dataclass(frozen=True, slots=True, eq=False)  # hashed by identity, for use in cache keys
class Declarations:
    normal: Properties
    important: Properties


def parse_length(token: Token) -> Length | None:
    """A percentage is converted as for `font-size`, and a number as in quirks mode."""
    if token.type == "dimension":
        if token.lower_unit in _PIXELS_PER_UNIT:
            return Length(token.value * _PIXELS_PER_UNIT[token.lower_unit])
        if token.lower_unit in _EMS_PER_UNIT:
            return Length(0, token.value * _EMS_PER_UNIT[token.lower_unit])
    elif token.type == "percentage":
        return Length(0, token.value / 100)
    elif token.type == "number":
        return Length(token.value)
    return None


def _parse_color(token: Token) -> Color | str | None:
    """Return None if `token` is not a color."""
    try:
        color = color4.parse_color(token)
        if color is None or isinstance(color, str):
            return color and INHERIT  # currentcolor
        red, green, blue, alpha = (min(max(value or 0, 0), 1) for value in color.to("srgb"))
    except NotImplementedError, ArithmeticError, ValueError, TypeError:
        return UNKNOWN  # tinycss2 converts only some color spaces to sRGB
    return red, green, blue, alpha


def _parse_single_color(tokens: list[Token]) -> Color | str | None:
    if len(tokens) != 1:
        return None
    return _parse_color(tokens[0]) or (UNKNOWN if tokens[0].type == "function" else None)


def _parse_font_size(tokens: list[Token]) -> Length | str | None:
    if len(tokens) != 1:
        return None
    (token,) = tokens
    if token.type == "ident":
        if token.lower_value in ("smaller", "larger"):
            return Length(0, 1.2 if token.lower_value == "larger" else 1 / 1.2)
        return UNKNOWN if _FONT_SIZE_KEYWORD.fullmatch(token.lower_value) else None
    if (length := parse_length(token)) is None:
        return UNKNOWN if token.type in ("function", "dimension") else None
    return length if min(length) >= 0 else None


def _parse_font(tokens: list[Token]) -> Properties:
    # The size follows any numeric weight, and precedes the mandatory family.
    sizes = (_parse_font_size([t]) for t in tokens[:-1] if t.type != "number" or not t.value)
    return {"font-size": next(filter(None, sizes), None)}


def _parse_opacity(tokens: list[Token]) -> float | str | None:
    match [token.type for token in tokens]:
        case ["number" | "percentage" as token_type]:
            return float(min(max(tokens[0].value / (1 if token_type == "number" else 100), 0), 1))
        case ["function"]:
            return UNKNOWN
    return None


def _parse_background(tokens: list[Token]) -> Properties:
    colors = [_parse_color(token) for token in tokens]
    return {
        "background-color": next(filter(None, colors), TRANSPARENT),
        "background-image": any(
            token.type in ("url", "function") and not color
            for token, color in zip(tokens, colors, strict=True)
        ),
    }


_PARSERS: dict[str, Callable[[list[Token]], Properties]] = {
    "color": lambda tokens: {"color": _parse_single_color(tokens)},
    "-webkit-text-fill-color": lambda tokens: {"fill-color": _parse_single_color(tokens)},
    "background-color": lambda tokens: {"background-color": _parse_single_color(tokens)},
    "background-image": lambda t: {"background-image": _parse_background(t)["background-image"]},
    "background": _parse_background,
    "font-size": lambda tokens: {"font-size": _parse_font_size(tokens)},
    "font": _parse_font,
    "opacity": lambda tokens: {"opacity": _parse_opacity(tokens)},
}
_INHERITED_PROPERTIES = {
    "color": "color",
    "font": "font-size",
    "font-size": "font-size",
    "visibility": "visibility",
}


def _parse_value(name: str, value: str) -> Properties:
    """Return the longhand properties that a declaration sets. An invalid value gives None."""
    if value in ("inherit", "unset", "revert") and name in _INHERITED_PROPERTIES:
        return {_INHERITED_PROPERTIES[name]: INHERIT}
    if value in ("inherit", "unset", "revert", "initial") or "var(" in value:
        if name.startswith("background") and "var(" not in value:
            return _PARSERS[name]([]) | {"background-color": TRANSPARENT}
        return dict.fromkeys(_PARSERS[name]([]) if name in _PARSERS else [name], UNKNOWN)
    if name in ("color", "background-color") and _HEX_COLOR.fullmatch(value):  # the most varied
        red, green, blue = bytes.fromhex(value[1:])
        return {name: (red / 255, green / 255, blue / 255, 1)}
    tokens = tokenize_value(value)
    if name in _PARSERS:
        return _PARSERS[name](tokens) if tokens else {}
    keywords = [token.lower_value if token.type == "ident" else "" for token in tokens]
    if not 1 <= len(keywords) <= 2 or not all(map(_KEYWORDS[name].fullmatch, keywords)):
        return {}
    if name == "overflow":
        return {"overflow-x": keywords[0], "overflow-y": keywords[-1]}
    return {name: keywords[0] if len(keywords) == 1 else UNKNOWN}


def _parse_declaration(declaration: str) -> tuple[Properties, bool] | None:
    name, value, is_important = split_declaration(declaration)
    if name in _GEOMETRY_PROPERTIES:
        return {name: value[:_MAX_GEOMETRY_LENGTH]}, is_important
    if name not in _PARSERS and name not in _KEYWORDS:
        return None
    properties = _parse_value(name, value)
    return {key: item for key, item in properties.items() if item is not None}, is_important


def _parse_declarations(text: str) -> Declarations | None:
    normal: Properties = {}
    important: Properties = {}
    for properties, is_important in filter(
        None, map(_DECLARATION_CACHE.__getitem__, split_declarations(text))
    ):
        (important if is_important else normal).update(properties)
    return Declarations(normal, important) if normal or important else None


def _parse_geometry(value: str) -> tuple[str, list[float | None]]:
    tokens, function_name = tokenize_value(value), ""
    if tokens and tokens[0].type == "function":
        function_name, tokens = tokens[0].lower_name, tokens[0].arguments
    numbers: list[float | None] = []
    for token in tokens:
        if token.type == "percentage":
            numbers.append(token.value * (0.01 if function_name in ("scale", "opacity") else 10))
        elif token.type not in ("whitespace", "literal"):
            length = parse_length(token)
            numbers.append(length and length.pixels + length.ems * DEFAULT_FONT_SIZE)
    return function_name, numbers


_DECLARATION_CACHE = BoundedCache(_parse_declaration, 300_000)
# The content of a style attribute or a rule -> its relevant declarations, if any.
DECLARATIONS = BoundedCache(_parse_declarations, 600_000)
# A geometry value -> its function name or "", and its numbers in pixels, with 100% as 1,000.
GEOMETRY = BoundedCache(_parse_geometry, 50_000)
