"""Extracts the text that a mail client shows, and the link hosts, from HTML or SVG.

It is compiled with the C types in html.pxd.
"""

import re
from typing import NamedTuple

from selectolax import lexbor

from spamd.message.budget import Budget
from spamd.message.css_values import DECLARATIONS
from spamd.message.links import MAX_LINKS, extract_host
from spamd.message.markup_limits import RENAMED_PREFIX, limit_markup
from spamd.message.media_queries import ALL_ENVIRONMENTS, ENVIRONMENT_COUNT
from spamd.message.stylesheet import Block, Keys, RuleMatcher
from spamd.message.visibility import ROOT_STYLE, Style, compute_style

_Attributes = dict[str, str | None]

_BLOCK_TAGS = """
    html body address article aside blockquote br button caption center dd details dialog dir div dl
    dt fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 header hr img input legend li
    main marquee menu nav ol option p plaintext pre section select summary textarea ul xmp svg text
    listing
    """
_TABLE_TAGS = ("table", "thead", "tbody", "tfoot", "tr", "td", "th")
_METADATA_TAGS = """
    -comment head title style script template iframe noembed noframes datalist rp video audio desc
    metadata
    """
# The default `display` of each element that is not inline. "" is never rendered.
_DISPLAYS = {
    **dict.fromkeys(_BLOCK_TAGS.split(), "block"),
    **dict.fromkeys(_TABLE_TAGS, "table"),
    **dict.fromkeys(_METADATA_TAGS.split(), ""),
}
_BACKGROUND_TAGS = frozenset(("body", "marquee", *_TABLE_TAGS))
_SVG_TAGS = frozenset(("svg", "g", "text", "tspan"))
_LINK_TAGS = frozenset(("a", f"{RENAMED_PREFIX}a"))
_FONT_TAGS = frozenset(("font", f"{RENAMED_PREFIX}font"))
_HINTED_TAGS = frozenset(("body", "dialog", "form", *_SVG_TAGS, *_LINK_TAGS, *_FONT_TAGS))
_URL_ATTRIBUTES = {"img": "src", "area": "href", "input": "src", "embed": "src", "image": "href"}
_STANDARDS_DOCTYPE = re.compile(r"\s*+<!doctype\s++html(?:\s*+>|[^>]*?(?:xhtml|\.dtd))", re.I)
_HEX_COLOR = re.compile(r"[\da-f]{6}", re.IGNORECASE | re.ASCII)
_PLAIN_COLOR = re.compile(r"#?[a-z\d]{1,20}", re.IGNORECASE | re.ASCII)


class RenderedText(NamedTuple):
    visible: str  # with white space collapsed
    hidden: str
    link_hosts: list[str]


def render_text(source: str, budget: Budget | None = None) -> RenderedText:
    """Read `source` as a browser without scripts would. The parts of a message share `budget`."""
    budget = budget or Budget()
    return _Renderer(limit_markup(source, budget), budget).render()


def _convert_legacy_color(value: str) -> str:
    """Convert a color attribute to CSS. Browsers read any other text as some color too."""
    value = value.strip()
    if _HEX_COLOR.fullmatch(value):
        return f"#{value}"
    return value if _PLAIN_COLOR.fullmatch(value) else "var()"


class _Renderer:
    def __init__(self, source: str, budget: Budget) -> None:
        self._tree = lexbor.LexborHTMLParser(source, options=lexbor.LexborDocumentOptions.WO_EVENTS)
        self._budget = budget
        self._matcher = RuleMatcher(self._tree, source, budget)
        self._is_quirks_mode = not _STANDARDS_DOCTYPE.match(source)
        self._link_color = "#00e"
        self._urls = [base.attributes.get("href") for base in self._tree.tags("base")[:1]]
        self._blocks: dict[str, tuple[Block, ...]] = {"": ()}

    def render(self) -> RenderedText:
        # This loop runs for every node, so it uses local names and avoids calls.
        visible: list[str] = []
        hidden: list[str] = []
        ancestors: list[tuple[lexbor.LexborNode, Keys]] = []
        stack: list[tuple[lexbor.LexborNode | None, Style, bool]] = []
        styles: dict[tuple[Style, str, tuple[Block, ...], str, str | None], Style] = {}
        urls = self._urls
        match_element = self._matcher.match_element if self._matcher.keys else None
        remaining_count, is_quirks_mode = self._budget.element_count, self._is_quirks_mode
        node, parent = self._tree.root, ROOT_STYLE
        blocks: tuple[Block, ...] = ()
        while True:
            if node is None:
                if not stack:
                    break
                node, parent, is_block = stack.pop()
                if is_block:
                    visible.append(" ")
                if match_element:
                    ancestors.pop()
                continue
            tag = node.tag or "-comment"
            if tag == "-text":
                if parent.shows_text:
                    text = node.text_content or ""
                    visible.append(" " if text.isspace() else text)
                else:
                    hidden.append(node.text_content or "")
                    visible.append(" " * parent.occupies_space)
                node = node.next
                continue
            display, child = _DISPLAYS.get(tag, "inline"), node.first_child
            if child is None or not display:
                if tag in _URL_ATTRIBUTES:
                    urls.append(node.attributes.get(_URL_ATTRIBUTES[tag]))
                if display and display != "inline":
                    visible.append(" ")
                node = node.next
                continue
            remaining_count -= 1
            if remaining_count < 0:
                self._budget.is_exceeded = True
                (visible if parent.shows_text else hidden).append(f" {node.text()} ")
                node = node.next
                continue

            attributes = node.attributes
            if match_element:
                identity = tag, attributes.get("class"), attributes.get("id")
                keys, blocks = match_element(node, identity, ancestors)
            # Tables do not inherit the font size in quirks mode.
            hints = "font-size:medium;" if is_quirks_mode and tag == "table" else ""
            if (
                tag in _HINTED_TAGS
                or "bgcolor" in attributes
                or "background" in attributes
                or "hidden" in attributes
            ):
                hints += self._convert_attributes(tag, attributes)
            key = parent, display, blocks, hints, attributes.get("style")
            style = styles.get(key)
            if style is None:
                style = styles[key] = self._compute_style(parent, display, blocks, hints, key[-1])
            if style.is_removed:
                hidden.append(node.text())
                node = node.next
                continue
            if tag in _LINK_TAGS:
                urls.append(attributes.get("href") or attributes.get("xlink:href"))
            if style.is_block:
                visible.append(" ")
            if match_element:
                ancestors.append((node, keys))
            stack.append((node.next, parent, style.is_block))
            node, parent = child, style
        self._budget.element_count = remaining_count
        hosts = dict.fromkeys(filter(None, map(extract_host, filter(None, urls))))
        return RenderedText(
            " ".join("".join(visible).split()), "".join(hidden), list(hosts)[:MAX_LINKS]
        )

    def _convert_attributes(self, tag: str, attributes: _Attributes) -> str:
        """Return the CSS for presentational attributes, and record the URLs among them."""
        hints = ""
        if "hidden" in attributes or (tag == "dialog" and "open" not in attributes):
            hints = "display:none;"
        if tag in _LINK_TAGS:
            return f"{hints}color:{self._link_color}" if "href" in attributes else hints
        if tag in _FONT_TAGS:
            if color := attributes.get("color"):
                hints += f"color:{_convert_legacy_color(color)};"
            if attributes.get("size"):
                hints += "font-size:medium;"  # even size 1 is legible
        elif tag in _BACKGROUND_TAGS:
            if color := attributes.get("bgcolor"):
                hints += f"background-color:{_convert_legacy_color(color)};"
            if url := attributes.get("background"):
                hints += "background-image:url(x);"
                self._urls.append(url)
            if tag == "body":
                if color := attributes.get("text"):
                    hints += f"color:{_convert_legacy_color(color)};"
                if color := attributes.get("link"):
                    self._link_color = _convert_legacy_color(color)
        elif tag == "form":
            self._urls.append(attributes.get("action"))
        elif tag in _SVG_TAGS:
            hints += "color:var();"  # `fill` and the shapes behind the text are not evaluated
            for name in "display", "visibility", "opacity":
                if value := attributes.get(name):
                    hints += f"{name}:{value.partition(';')[0]};"
        return hints

    def _compute_style(
        self, parent: Style, display: str, blocks: tuple[Block, ...], hints: str, css: str | None
    ) -> Style:
        budget = self._budget
        if budget.cascade_steps < 0:
            budget.is_exceeded = True
            return compute_style(parent, display, ())
        is_conditional = len(parent.computed) > 1
        for _, mask in blocks:
            is_conditional |= mask != ALL_ENVIRONMENTS
        budget.cascade_steps -= (2 + len(blocks) // 4) * (
            ENVIRONMENT_COUNT if is_conditional else 1
        )
        if hints:
            blocks = self._parse_block(hints) + blocks
        if css:
            blocks += self._parse_block(css)
        return compute_style(parent, display, blocks)

    def _parse_block(self, text: str) -> tuple[Block, ...]:
        if text not in self._blocks:
            if len(text) > self._budget.css_characters:
                self._budget.is_exceeded = True
                return ()
            self._budget.css_characters -= len(text)
            declarations = DECLARATIONS[text]
            self._blocks[text] = ((declarations, ALL_ENVIRONMENTS),) if declarations else ()
        return self._blocks[text]
