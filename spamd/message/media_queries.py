"""Evaluates CSS media queries in a fixed set of environments, represented as a bit mask."""

import operator
from typing import NamedTuple

from spamd.message.cache import BoundedCache
from spamd.message.css_syntax import Token, tokenize_value
from spamd.message.css_values import DEFAULT_FONT_SIZE, parse_length


class _Environment(NamedTuple):
    width: int
    color_scheme: str


# In the last one, every condition that is not evaluated is true.
_ENVIRONMENTS = (
    *(_Environment(width, "light") for width in (320, 480, 768, 1280)),
    _Environment(1280, "dark"),
    _Environment(375, "dark"),
)
ENVIRONMENT_COUNT = len(_ENVIRONMENTS)
ALL_ENVIRONMENTS = (1 << ENVIRONMENT_COUNT) - 1
FALLBACK_ENVIRONMENT = 1 << ENVIRONMENT_COUNT - 1

_COMPARISONS = {
    "min-width:": operator.ge,
    "max-width:": operator.le,
    "width>=": operator.ge,
    "width<=": operator.le,
    "width>": operator.gt,
    "width<": operator.lt,
}


def _evaluate_feature(content: list[Token]) -> int:
    tokens = [token for token in content if token.type != "whitespace"]
    if len(tokens) < 3 or any(token.type not in ("ident", "literal") for token in tokens[:-1]):
        return FALLBACK_ENVIRONMENT
    name = "".join(token.value for token in tokens[:-1]).lower().replace("device-", "")
    if name in _COMPARISONS and (length := parse_length(tokens[-1])):
        width = length.pixels + length.ems * DEFAULT_FONT_SIZE
        results: list[bool] = [
            _COMPARISONS[name](environment.width, width) for environment in _ENVIRONMENTS
        ]
    elif name == "prefers-color-scheme:" and tokens[-1].type == "ident":
        results = [item.color_scheme == tokens[-1].lower_value for item in _ENVIRONMENTS]
    else:
        return FALLBACK_ENVIRONMENT
    return sum(1 << index for index, result in enumerate(results) if result)


def _evaluate_query_list(text: str) -> int:
    list_mask, mask, is_negated = 0, ALL_ENVIRONMENTS, False
    tokens: list[Token] = [*tokenize_value(text), ","]
    for token in tokens:
        keyword = getattr(token, "lower_value", "")
        if token == "," or keyword == "or":
            list_mask |= mask ^ ALL_ENVIRONMENTS if is_negated else mask
            mask, is_negated = ALL_ENVIRONMENTS, False
        elif token.type == "() block":
            mask &= _evaluate_feature(token.content)
        elif keyword == "not":
            is_negated = True
        elif keyword not in ("only", "and", "all", "screen"):
            mask = 0
    return list_mask


# A media query list -> the mask of the environments in which it is true.
MEDIA_MASKS = BoundedCache(_evaluate_query_list, 50_000)
