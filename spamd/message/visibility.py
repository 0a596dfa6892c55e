"""Computes whether an element's text is visible, from its declarations and its parent's style."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from spamd.message.css_values import (
    BLACK,
    DEFAULT_FONT_SIZE,
    GEOMETRY,
    INHERIT,
    UNKNOWN,
    Color,
    Length,
    Properties,
)
from spamd.message.media_queries import ALL_ENVIRONMENTS, ENVIRONMENT_COUNT
from spamd.message.stylesheet import Block

MAX_HIDDEN_FONT_SIZE = 3  # pixels
MAX_HIDDEN_BOX_SIZE = 2  # pixels
MIN_CONTRAST = 0.08  # the largest difference from the background in any sRGB channel
MIN_OFFSCREEN_DISTANCE = 500  # pixels to the left or above
MIN_OFFSCREEN_OFFSET = 2000  # pixels to the right or below

_OFFSET_PROPERTIES = frozenset(
    ("position", "clip-path", "transform", "scale", "filter", "margin-left", "margin-top")
)


class _ComputedStyle(NamedTuple):
    """The inherited state in one environment. A color is None if it is unknown."""

    font_size: float = DEFAULT_FONT_SIZE
    color: Color | None = BLACK
    background: Color | None = (1, 1, 1, 1)
    opacity: float = 1
    is_invisible: bool = False
    is_indented_offscreen: bool = False


@dataclass(frozen=True, slots=True, eq=False)  # interned, and hashed by identity
class Style:
    """`computed` has one item, or one for each environment. None hides the whole subtree."""

    computed: tuple[_ComputedStyle | None, ...]
    is_block: bool
    is_removed: bool
    shows_text: bool
    occupies_space: bool  # hidden text still separates the words around it


@functools.lru_cache(maxsize=2048)
def _create_style(computed: tuple[_ComputedStyle | None, ...], is_block: bool) -> Style:
    rendered = [style for style in computed if style]
    return Style(
        computed,
        is_block,
        not rendered,
        any(map(_is_legible, rendered)),
        any(style.font_size > MAX_HIDDEN_FONT_SIZE for style in rendered),
    )


def _is_legible(style: _ComputedStyle) -> bool:
    if style.is_invisible or style.is_indented_offscreen or style.font_size <= MAX_HIDDEN_FONT_SIZE:
        return False
    color, background, contrast = style.color, style.background, style.opacity
    if color:
        contrast *= color[3]
        if background:
            contrast *= max(abs(color[index] - background[index]) for index in range(3))
    return contrast >= MIN_CONTRAST


ROOT_STYLE = _create_style((_ComputedStyle(),), True)


@functools.lru_cache(maxsize=4096)
def compute_style(parent: Style, default_display: str, blocks: tuple[Block, ...]) -> Style:
    """Return the style of an element. `blocks` are in ascending priority."""
    if len(parent.computed) == 1 and all(mask == ALL_ENVIRONMENTS for _, mask in blocks):
        style, is_block = _compute_in_environment(parent.computed[0], default_display, blocks)
        return _create_style((style,), is_block)
    inputs = [
        (
            parent.computed[index % len(parent.computed)],
            tuple([block for block in blocks if block[1] >> index & 1]),
        )
        for index in range(ENVIRONMENT_COUNT)
    ]
    results = {key: _compute_in_environment(key[0], default_display, key[1]) for key in set(inputs)}
    computed = tuple([results[key][0] for key in inputs])
    return _create_style(
        computed[:1] if len(set(computed)) == 1 else computed,
        any(is_block for _, is_block in results.values()),
    )


def _compute_in_environment(
    parent: _ComputedStyle | None, default_display: str, blocks: tuple[Block, ...]
) -> tuple[_ComputedStyle | None, bool]:
    """Return the computed style, and whether the element separates words."""
    properties: Properties = {}
    for declarations, _ in blocks:
        properties |= declarations.normal
    for declarations, _ in blocks:
        properties |= declarations.important
    display = properties.get("display", default_display)
    if parent is None or display == "none":
        return None, False
    if display == "inline" and (
        properties.get("position") in ("absolute", "fixed")
        or properties.get("float") in ("left", "right")
    ):
        display = "inline-block"
    if _is_box_hidden(properties, display):
        return None, False

    font_size, color, background, opacity, is_invisible, is_indented_offscreen = parent
    if (size := properties.get("font-size", INHERIT)) != INHERIT:
        font_size = (
            size.pixels + size.ems * font_size if type(size) is Length else DEFAULT_FONT_SIZE
        )
    if (value := properties.get("fill-color") or properties.get("color", INHERIT)) != INHERIT:
        color = None if value == UNKNOWN else value
    if properties.get("background-image"):
        background = None
    elif value := properties.get("background-color"):
        background = _blend_colors(color if value == INHERIT else value, background)
    if properties.get("text-shadow", "none") != "none" or "text" in (
        properties.get("background-clip"),
        properties.get("-webkit-background-clip"),
    ):
        color = None
    if (value := properties.get("opacity", UNKNOWN)) != UNKNOWN:
        opacity *= value
    if (value := properties.get("visibility", INHERIT)) != INHERIT:
        is_invisible = value in ("hidden", "collapse")
    if "text-indent" in properties and display != "inline":
        is_indented_offscreen = _is_offscreen(_get_number(properties, "text-indent"))
    is_block = display != "inline" and (
        default_display != "inline" or not display.startswith(("inline", "contents"))
    )
    style = _ComputedStyle(
        font_size, color, background, opacity, is_invisible, is_indented_offscreen
    )
    return style, is_block


def _blend_colors(top: Color | str | None, bottom: Color | None) -> Color | None:
    if not isinstance(top, tuple):
        return None
    alpha = top[3]
    if alpha == 1:
        return top
    if bottom is None:
        return None
    red, green, blue = (top[index] * alpha + bottom[index] * (1 - alpha) for index in range(3))
    return red, green, blue, 1


def _get_number(properties: Properties, name: str) -> float | None:
    numbers = GEOMETRY[properties[name]][1] if name in properties else []
    return numbers[0] if len(numbers) == 1 else None


def _is_offscreen(offset: float | None) -> bool:
    return offset is not None and not -MIN_OFFSCREEN_DISTANCE < offset < MIN_OFFSCREEN_OFFSET


def _is_box_hidden(properties: Properties, display: str) -> bool:
    """Return whether the element is clipped, collapsed or moved off the screen."""
    if display != "inline" and properties.get("content-visibility") == "hidden":
        return True
    if (
        ("overflow-x" in properties or "overflow-y" in properties)
        and not (display in ("inline", "contents") or display.startswith("table"))
        and {properties.get("overflow-x"), properties.get("overflow-y")}
        - {None, "visible", UNKNOWN}
        and (
            _is_collapsed(properties, "height", "bottom")
            or _is_collapsed(properties, "width", "right")
        )
    ):
        return True
    if "-" in properties.get("margin", "") and display != "inline":
        margins = GEOMETRY[properties["margin"]][1]
        if any(map(_is_offscreen, margins[:1] + (margins[3:] or margins[1:2]))):
            return True
    return not _OFFSET_PROPERTIES.isdisjoint(properties) and (
        _is_displaced(properties, display) or _is_masked(properties, display)
    )


def _is_collapsed(properties: Properties, dimension: str, trailing_side: str) -> bool:
    sizes = _get_number(properties, dimension), _get_number(properties, f"max-{dimension}")
    if not any(size is not None and 0 <= size <= MAX_HIDDEN_BOX_SIZE for size in sizes):
        return False
    # Content overflows into the trailing padding.
    names = f"min-{dimension}", f"padding-{trailing_side}", "padding"
    return not any((_get_number(properties, name) or 0) > MAX_HIDDEN_FONT_SIZE for name in names)


def _is_displaced(properties: Properties, display: str) -> bool:
    offsets = [_get_number(properties, "margin-left")]
    if display != "inline":
        offsets.append(min(_get_number(properties, "margin-top") or 0, 0))
    if properties.get("position") in ("absolute", "fixed", "relative"):
        offsets += _get_number(properties, "left"), _get_number(properties, "top")
        distances = _get_number(properties, "right"), _get_number(properties, "bottom")
        if any(abs(distance or 0) >= MIN_OFFSCREEN_OFFSET for distance in distances):
            return True
    if display != "inline" and properties.get("transform", "").startswith("translate"):
        # A percentage refers to the element's own size, and is common for centering.
        offsets += [] if "%" in properties["transform"] else GEOMETRY[properties["transform"]][1]
    return any(map(_is_offscreen, offsets))


def _is_masked(properties: Properties, display: str) -> bool:
    for name in properties.keys() & ("clip", "clip-path", "transform", "scale", "filter"):
        function_name, values = GEOMETRY[properties[name]]
        numbers = [value for value in values if value is not None]
        match name, function_name, numbers:
            case "clip", "rect", [top, right, bottom, left]:
                is_empty = min(bottom - top, right - left) <= MAX_HIDDEN_BOX_SIZE
                is_masked = is_empty and properties.get("position") in ("absolute", "fixed")
            case "clip-path", "inset", [inset, *_]:
                is_masked = inset >= (500 if len(numbers) == 1 else 1000)
            case "clip-path", "circle", [radius, *_]:
                is_masked = radius <= MAX_HIDDEN_BOX_SIZE
            case ("transform", "scale" | "scalex" | "scaley", [_, *_]) | ("scale", "", [_, *_]):
                is_masked = display != "inline" and min(map(abs, numbers)) < 0.2
            case "filter", "opacity", [opacity]:
                is_masked = opacity < MIN_CONTRAST
            case _:
                is_masked = False
        if is_masked:
            return True
    return False
