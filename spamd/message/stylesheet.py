"""Parses style sheets, and finds the rules that apply to an element.

Lexbor backtracks on descendant combinators, so those are matched here, in linear time. It matches
the segments between them that have more than a type, classes and an id.
"""

import re
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

lazy from selectolax import lexbor

from spamd.message.budget import Budget
from spamd.message.cache import BoundedCache
from spamd.message.css_syntax import Token, split_rules, tokenize
from spamd.message.css_values import DECLARATIONS, Declarations
from spamd.message.media_queries import ALL_ENVIRONMENTS, FALLBACK_ENVIRONMENT, MEDIA_MASKS

_MAX_AT_RULE_DEPTH = 2
_MAX_QUERY_TOKENS = 16
_RULE_STEPS = 30  # the cost of parsing a rule, in matching steps
_ID_WEIGHT, _CLASS_WEIGHT = 1 << 20, 1 << 10
_WEIGHTS = {"#": _ID_WEIGHT, ".": _CLASS_WEIGHT}
_AT_RULE = re.compile(r"@([\w-]*)(.*)", re.DOTALL)
_INTERACTIVE_PSEUDO_CLASSES = frozenset(("hover", "active", "focus", "visited", "before", "after"))
_SIMPLE_ARGUMENT = re.compile(r"""\s*[\w.#:+\[\]="'-]{1,60}\s*""")

_NAME = r"[a-zA-Z_][\w-]*+"
_COMPOUND = rf"(?:[.#]?+{_NAME})++"
# Types, classes, ids and descendant combinators need no tokenizer.
_PLAIN_SELECTOR = re.compile(rf"{_COMPOUND}(?: ++{_COMPOUND})*+", re.ASCII)
_KEY = re.compile(rf"[.#]?+{_NAME}", re.ASCII)
_LAST_KEY = re.compile(rf"(?:^|[\s>+~]|(?=[.#]))([.#]?+{_NAME})(?::{_NAME})*+\Z", re.ASCII)
_ARGUMENTS = re.compile(r"""\[[^\[\]"']*+(?:"[^"]*+"|'[^']*+')?+\]|\([^()"']*+\)""")
_NEEDS_TOKENIZER = re.compile(r"""[\\/"'(\[]""")

type Keys = frozenset[str]  # an element's "*", "type", ".class" and "#id"
type Block = tuple[Declarations, int]  # with the mask of the environments in which it applies


class _Segment(NamedTuple):
    keys: Keys  # required of the segment's last element
    query: str  # for Lexbor, or "" if `keys` is sufficient
    level_count: int


class _Selector(NamedTuple):
    segments: tuple[_Segment, ...]  # the subject first
    specificity: int
    is_supported: bool


class _Rule(NamedTuple):
    priority: tuple[int, int, int]  # specificity, then the index of the sheet and of the rule
    segments: tuple[_Segment, ...]
    block: Block


# A rule's index, one of its selectors, its content and its mask. Most rules match no element, so
# they are parsed only when an element has their key.
type _RuleSource = tuple[int, str, str, int]


def _split_segments(tokens: list[Token]) -> list[list[Token]]:
    """Split a selector at its descendant combinators."""
    segments: list[list[Token]] = [[]]
    follows_space = False
    for token in tokens:
        if token.type == "whitespace":
            follows_space = True
            continue
        combinators = (">", "+", "~")
        if follows_space and segments[-1] and segments[-1][-1] not in combinators:
            segments += [] if token in combinators else [[]]
        segments[-1].append(token)
        follows_space = False
    return segments


def _parse_selector(text: str) -> _Selector | None:
    """Return None if the selector is invalid, or matches nothing before the user interacts."""
    segments, specificity, is_supported = [], 0, True
    if _PLAIN_SELECTOR.fullmatch(text):
        for compound in reversed(text.split()):
            keys = list(map(_normalize_key, _KEY.findall(compound)))
            specificity += sum([_WEIGHTS.get(key[0], 1) for key in keys])
            segments.append(_Segment(frozenset(keys), "", 1))
        return _Selector(tuple(segments), specificity, True)
    for segment in _split_segments(tokenize(text)):
        keys, needs_query, level_count, prefix = ["*"], False, 1, ""
        for token in segment:
            if token.type == "ident" and prefix != ":":
                keys.append(f".{token.value}" if prefix == "." else token.lower_value)
                specificity += _CLASS_WEIGHT if prefix == "." else 1
            elif token.type == "hash" and token.is_identifier:
                keys.append(f"#{token.value}")
                specificity += _ID_WEIGHT
            elif token.type in ("ident", "function", "[] block"):
                if token.type == "ident" and token.lower_value in _INTERACTIVE_PSEUDO_CLASSES:
                    return None
                if token.type == "function":
                    is_supported &= token.lower_name != "has" and bool(
                        _SIMPLE_ARGUMENT.fullmatch(_serialize(token.arguments))
                    )
                needs_query = True
                specificity += _CLASS_WEIGHT
            elif token in (">", "+", "~"):
                keys, needs_query = ["*"], True
                level_count += token == ">"
                is_supported &= token != "~"
            elif token not in (".", ":", "*") or prefix:
                return None
            prefix = token.value if token.type == "literal" and token.value in ".:" else ""
        if not segment or prefix:
            return None
        is_supported &= not needs_query or len(segment) <= _MAX_QUERY_TOKENS
        query = _serialize(segment) if needs_query else ""
        segments.append(_Segment(frozenset(keys), query, level_count))
    if not is_supported:
        segments = [segments[-1]._replace(query="")]
    return _Selector(tuple(reversed(segments)), specificity, is_supported)


def _serialize(tokens: list[Token]) -> str:
    try:
        return "".join(token.serialize() for token in tokens)
    except RecursionError:
        return "("  # an invalid selector


def _normalize_key(key: str) -> str:
    return key if key[0] in ".#" else key.lower()


def _split_selector_list(prelude: str) -> list[tuple[str, str]]:
    """Return each selector, after a key that its subject must have."""
    texts = prelude.split(",")
    if any(_NEEDS_TOKENIZER.search(_ARGUMENTS.sub("", text)) for text in texts):
        groups = groupby(tokenize(prelude), lambda token: token == ",")
        texts = [_serialize(list(tokens)) for is_comma, tokens in groups if not is_comma]
    selectors = []
    for text in map(str.strip, texts):
        key = "\\" not in text and _LAST_KEY.search(_ARGUMENTS.sub(":a", text[-200:]))
        selectors.append((_normalize_key(key[1]) if key and len(text) <= 200 else "*", text))
    return selectors


def _generate_rules(text: str, mask: int, depth: int) -> Iterator[tuple[str, str, int]]:
    for prelude, content in split_rules(text):
        if at_rule := _AT_RULE.match(prelude):
            match at_rule[1].lower():
                case "media":
                    inner_mask = mask & MEDIA_MASKS[at_rule[2]]
                case "layer":
                    inner_mask = mask
                case "supports" | "container":
                    inner_mask = mask & FALLBACK_ENVIRONMENT
                case _:
                    continue
            if inner_mask and depth < _MAX_AT_RULE_DEPTH:
                yield from _generate_rules(content, inner_mask, depth + 1)
        else:
            yield prelude.strip(), content, mask


def _index_sheet(text: str) -> dict[str, list[_RuleSource]]:
    index: dict[str, list[_RuleSource]] = {}
    for order, (prelude, content, mask) in enumerate(_generate_rules(text, ALL_ENVIRONMENTS, 0)):
        for key, selector in _SELECTOR_LISTS[prelude]:
            index.setdefault(key, []).append((order, selector, content, mask))
    return index


_SELECTOR_LISTS = BoundedCache(_split_selector_list, 200_000)
_SELECTORS = BoundedCache(_parse_selector, 100_000)
_SHEETS = BoundedCache(_index_sheet, 500_000)


class RuleMatcher:
    """Matches the style sheets of one document."""

    def __init__(self, tree: lexbor.LexborHTMLParser, source: str, budget: Budget) -> None:
        self._tree, self._budget, self._tag_count = tree, budget, source.count("<")
        self._query_results: dict[str, set[int]] = {}
        self._candidates: dict[
            tuple[str, str | None, str | None], tuple[Keys, list[_Rule], tuple[Block, ...] | None]
        ] = {}
        self._rules: dict[str, list[_Rule]] = {}
        self._sheets: list[tuple[dict[str, list[_RuleSource]], int]] = []
        self.keys: set[str] = set()  # that any rule is indexed by
        for element in tree.tags("style"):
            text, media = element.text(), element.attributes.get("media") or ""
            if len(text) + len(media) > budget.css_characters:
                budget.is_exceeded = True
                continue
            budget.css_characters -= len(text) + len(media)
            if (mask := MEDIA_MASKS[media]) and (index := _SHEETS[text]):
                self._sheets.append((index, mask))
                self.keys.update(index)

    def _get_rules(self, key: str) -> list[_Rule]:
        if key not in self._rules:
            rules = self._rules[key] = []
            sheets = self._sheets if self._charge_steps(len(self._sheets) // 4) else []
            for sheet_order, (index, sheet_mask) in enumerate(sheets):
                for order, text, content, mask in index.get(key, ()):
                    if not self._charge_steps(_RULE_STEPS):
                        break
                    if (declarations := DECLARATIONS[content]) and (selector := _SELECTORS[text]):
                        mask &= sheet_mask if selector.is_supported else FALLBACK_ENVIRONMENT
                        priority = selector.specificity, sheet_order, order
                        rules.append(_Rule(priority, selector.segments, (declarations, mask)))
        return self._rules[key]

    def match_element(
        self,
        node: lexbor.LexborNode,
        identity: tuple[str, str | None, str | None],
        ancestors: list[tuple[lexbor.LexborNode, Keys]],
    ) -> tuple[Keys, tuple[Block, ...]]:
        """Return the keys and the blocks, by priority. `identity` is (type, class, id)."""
        keys, rules, blocks = self._candidates.get(identity) or self._find_candidates(identity)
        if blocks is None:
            blocks = tuple(
                [
                    rule.block
                    for rule in (rules if self._charge_steps(4 * len(rules)) else ())
                    if self._match_rule(rule, node, ancestors)
                ]
            )
        return keys, blocks

    def _charge_steps(self, step_count: int) -> bool:
        if step_count > self._budget.selector_steps:
            self._budget.is_exceeded = True
            return False
        self._budget.selector_steps -= step_count
        return True

    def _find_candidates(
        self, identity: tuple[str, str | None, str | None]
    ) -> tuple[Keys, list[_Rule], tuple[Block, ...] | None]:
        """Also return the blocks, unless they depend on more than `identity`."""
        tag, classes, element_id = identity
        keys = frozenset(
            ["*", tag, f"#{element_id or ''}", *[f".{name}" for name in (classes or "").split()]]
        )
        rules = [
            rule
            for key in sorted(self.keys & keys)
            if self._charge_steps(2 * len(self._get_rules(key)))
            for rule in self._get_rules(key)
            if rule.segments[0].keys <= keys
        ]
        rules.sort(key=attrgetter("priority"))
        is_contextual = any(len(rule.segments) > 1 or rule.segments[0].query for rule in rules)
        blocks = None if is_contextual else tuple([rule.block for rule in rules])
        self._candidates[identity] = keys, rules, blocks
        return keys, rules, blocks

    def _match_rule(
        self, rule: _Rule, node: lexbor.LexborNode, ancestors: list[tuple[lexbor.LexborNode, Keys]]
    ) -> bool:
        subject = rule.segments[0]
        index = len(ancestors) - subject.level_count
        if len(rule.segments) > 1 and not self._charge_steps(len(ancestors) // 4):
            return False
        for keys, query, level_count in rule.segments[1:]:
            while index >= 0 and not (
                keys <= ancestors[index][1]
                and (not query or ancestors[index][0].mem_id in self._run_query(query))
            ):
                index -= 1
            if index < 0:
                return False
            index -= level_count
        return not subject.query or node.mem_id in self._run_query(subject.query)

    def _run_query(self, query: str) -> set[int]:
        if query not in self._query_results:
            self._query_results[query] = set()
            # Structural pseudo-classes scan the siblings of each element.
            scan_count = (
                query.lower().count("nth-") + query.lower().count("-of-") + len(query) // 100
            )
            if self._charge_steps(self._tag_count * (1 + scan_count * self._tag_count // 100)):
                try:
                    self._query_results[query] = {node.mem_id for node in self._tree.css(query)}
                except lexbor.SelectolaxError:  # browsers also ignore an invalid selector
                    return set()
        return self._query_results[query]
