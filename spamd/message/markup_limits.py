"""Rewrites HTML that would take Lexbor more than linear time.

Lexbor is quadratic in three things: the depth of nesting, the attributes of one tag, and the
unclosed formatting elements, which the HTML standard clones into each later block.
"""

import re

from spamd.message.budget import Budget
from spamd.message.patterns import build_case_insensitive_pattern

MAX_ATTRIBUTES = 64
RENAMED_PREFIX = "x-"
_MAX_ROOT_TAGS = 8
_MIN_TAG_COUNT = 32  # for each part, whatever remains of the budget
_ELEMENT_CLONE_COST = 10  # an attribute costs 1

_FORMATTING_NAMES = "a b big code em font i nobr s small strike strong tt u".split()  # noqa: SIM905
_FORMATTING = build_case_insensitive_pattern(_FORMATTING_NAMES) + r"(?=[ \t\n\f\r/>])"
_SPACE = r" \t\n\f\r"
# An attribute as the HTML tokenizer reads it, but with no "<" outside quotes.
_ATTRIBUTE = (
    rf"""[{_SPACE}/]*+[^{_SPACE}/<>][^{_SPACE}/<>=]*+"""
    rf"""(?:[{_SPACE}]*+=[{_SPACE}]*+(?:"[^"]*+"|'[^']*+'|(?!["'])[^{_SPACE}<>]*+)|(?![{_SPACE}]*+=))"""
)
_NAME = rf"/?+[a-zA-Z][^{_SPACE}/<>]*+"
_TAG_END = rf"(?:{_ATTRIBUTE}){{0,{MAX_ATTRIBUTES}}}+[{_SPACE}/]*+>"
# Every "<" is tested, even in a comment, so the result does not depend on the tokenizer's state.
# The first alternative is a faster pattern for the usual form of a tag.
_IRREGULAR_TAG_START = re.compile(
    rf'<(?!/?+[a-z]++(?:>|(?: [a-z-]++="[^"]*+"){{1,{MAX_ATTRIBUTES}}}+>)|{_NAME}{_TAG_END})'
    r"(?=/?+[a-zA-Z])"
)
_TAG_WITH_EXCESS = re.compile(
    rf"(<{_NAME}(?:{_ATTRIBUTE}){{0,{MAX_ATTRIBUTES}}}+)(?:[{_SPACE}/]*+>|([^>]*+>?))"
)
_UNCLOSED_FORMATTING_TAG = re.compile(
    rf"<(?=[abcefinstuABCEFINSTU])(?=({_FORMATTING})({_TAG_END})"
    rf"(?!(?:[^<]*+<(?!/?(?i:\1)\b)/?(?:{_FORMATTING}|(?i:span|br|img)\b){_TAG_END}){{0,6}}+"
    r"[^<]*+</(?i:\1)>))"
)
_FORMATTING_TAG_START = re.compile(rf"<(/?)(?={_FORMATTING})")
# The attributes of repeated <html> and <body> tags accumulate on one element.
_ROOT_TAG_START = re.compile(r"<(?=[bB](?ai:ody)|[hH](?ai:tml))")
_REPEATED_TAGS = re.compile(r"((?:<[^<>]{1,200}+>\s{0,8}+){1,2}?)\1{8,}+")
_TAG = re.compile(r"<[a-zA-Z/!?][^<>]*+>")
_BLOCK_TAG = re.compile(r"</?(?ai:p|div|br|t[dhr]|li|h\d)\b[^<>]*+>")


def limit_markup(source: str, budget: Budget) -> str:
    """Return `source`, simplified if parsing it could exceed `budget`."""
    tag_count = source.count("<")
    max_tag_count = max(budget.tag_count, _MIN_TAG_COUNT)
    if tag_count > max_tag_count:
        budget.is_exceeded = True
        source = _limit_tag_count(source, max_tag_count)
        tag_count = source.count("<")
    budget.tag_count -= tag_count

    # Most parts are too small to be slow, whatever they contain.
    worst_case_cost = len(source) * (tag_count + len(source) // 200)
    if worst_case_cost <= budget.unchecked_parser_cost:
        budget.unchecked_parser_cost -= worst_case_cost
        return source

    if _IRREGULAR_TAG_START.search(source):
        source = _TAG_WITH_EXCESS.sub(lambda tag: f"{tag[1]} >" if tag[2] else tag[0], source)
        source = _IRREGULAR_TAG_START.sub(" ", source)
    if len(segments := _ROOT_TAG_START.split(source)) > _MAX_ROOT_TAGS + 1:
        excess = f"<{RENAMED_PREFIX}".join(segments[_MAX_ROOT_TAGS:])
        source = "<".join([*segments[:_MAX_ROOT_TAGS], excess])
    clone_cost = tag_count * sum(
        _ELEMENT_CLONE_COST + min(len(attributes) // 3, MAX_ATTRIBUTES) + len(attributes) // 50
        for _, attributes in _UNCLOSED_FORMATTING_TAG.findall(source)
    )
    if clone_cost > budget.clone_cost:
        return _FORMATTING_TAG_START.sub(rf"<\1{RENAMED_PREFIX}", source)  # which is never cloned
    budget.clone_cost -= clone_cost
    return source


def _limit_tag_count(source: str, max_tag_count: int) -> str:
    """Collapse repeated tags. If that is not sufficient, keep only the text of the middle."""
    source = _REPEATED_TAGS.sub(r"\1", source)
    segments = source.split("<")
    if len(segments) <= max_tag_count:
        return source
    kept_count = max_tag_count // 2
    middle = "<" + "<".join(segments[kept_count:-kept_count])
    middle = _TAG.sub("", _BLOCK_TAG.sub(" ", middle)).replace("<", " ")
    return "<".join(segments[:kept_count]) + "<".join([middle, *segments[-kept_count:]])
