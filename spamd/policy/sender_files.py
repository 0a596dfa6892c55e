"""Parse and format sender lists: plain text, CSV, and SpamAssassin's configuration."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Literal, NamedTuple
from urllib.parse import quote, unquote

from spamd.errors import UserError
from spamd.policy.sender_patterns import create_entry, create_scope
from spamd.storage.sender_index import Action, Scope
from spamd.storage.senders import SenderEntry

type ListFormat = Literal["text", "csv"]
type _Fields = dict[str, str]  # by the names in _COLUMNS

_COLUMNS = ("action", "pattern", "user", "domain", "unverified")
_PATTERN_COLUMNS = ("pattern", "address", "email", "e-mail", "email address", "sender")
_MAX_TITLE_LINES = 10
_BOOLEANS = dict.fromkeys(["true", "yes", "y", "1"], True) | dict.fromkeys(
    ["false", "no", "n", "0"], False
)
# A spreadsheet would run a cell that starts with one of these, unless an apostrophe precedes it.
_FORMULA_START = re.compile(r"\A(?=[-=+@'])")
_COMMENT = re.compile(r"(?:\A|\s)#.*")
_WORD = re.compile(r'[^\s,;"]+')
_SPAMASSASSIN_DIRECTIVE = re.compile(
    r"^[ \t]*(un)?(welcome|white|block|black)list_(from|auth)(\w*)[ \t]", re.I | re.M
)


class ImportDefaults(NamedTuple):
    """The values for a line that states none."""

    action: Action | None = None
    scope: Scope = Scope()
    is_unverified: bool = False


def parse_list(text: str, defaults: ImportDefaults) -> tuple[list[SenderEntry], list[str]]:
    """Return the valid entries, and an error with its line number for each invalid one."""
    lines = re.split(r"\r\n?|\n", text)
    parse_line = _select_parser(lines)
    entries: dict[tuple[str, Scope], SenderEntry] = {}
    errors = []
    for line_number, line in enumerate(lines, 1):
        try:
            for fields in parse_line(line):
                entry = _convert_fields(fields, defaults)
                if entries.setdefault((entry.pattern, entry.scope), entry).action != entry.action:
                    raise UserError(f"{entry.pattern} is both allowed and blocked")
        except (UserError, csv.Error) as error:
            errors.append(f"line {line_number}: {error}")
    return list(entries.values()), errors


def format_list(entries: Iterable[SenderEntry], list_format: ListFormat) -> str:
    if list_format == "text":
        return "".join(map(_format_text_line, entries))
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for action, pattern, scope, is_unverified, _, _ in entries:
        cells = action, pattern, *scope, str(is_unverified).lower()
        writer.writerow(cell and _FORMULA_START.sub("'", cell) for cell in cells)
    return output.getvalue()


def _select_parser(lines: list[str]) -> Callable[[str], Iterator[_Fields]]:
    """For CSV, this blanks the header and the title lines above it."""
    if any(map(_SPAMASSASSIN_DIRECTIVE.match, lines)):
        return _parse_spamassassin_line
    for index, line in enumerate(lines[:_MAX_TITLE_LINES]):
        if "@" in line:  # data precedes any header
            break
        delimiter = max(",;\t|", key=line.count)
        names = [cell.strip('" \xa0').lower() for cell in line.split(delimiter)]
        if pattern_column := next(filter(names.__contains__, _PATTERN_COLUMNS), None):
            names[names.index(pattern_column)] = "pattern"
            lines[: index + 1] = [""] * (index + 1)
            return partial(_parse_csv_line, names, delimiter)
    return _parse_text_line


def _parse_csv_line(names: list[str], delimiter: str, line: str) -> Iterator[_Fields]:
    row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    cells = [cell.strip().removeprefix("'") for cell in row]
    if any(cells[len(names) :]):
        raise UserError(f"found {len(cells)} cells: expected at most {len(names)}")
    if any(cells) and not line.startswith("# "):
        yield {name: cell for name, cell in zip(names, cells, strict=False) if cell}


def _parse_text_line(line: str) -> Iterator[_Fields]:
    fields, patterns = dict[str, str](), list[str]()
    for word in _WORD.findall(_COMMENT.sub("", line)):
        name, separator, value = word.partition("=")
        if word.lower() in ("allow", "block") and "action" not in fields:
            fields["action"] = word
        elif word.lower() == "unverified":
            fields["unverified"] = "true"
        elif separator and name in ("user", "domain") and patterns:
            fields[name] = unquote(value)
        else:
            patterns.append(word)
    for pattern in patterns or [""] * bool(fields):
        yield fields | {"pattern": pattern}


def _parse_spamassassin_line(line: str) -> Iterator[_Fields]:
    """Ignore the settings that are not about senders."""
    if not (match := _SPAMASSASSIN_DIRECTIVE.match(line)):
        return
    negation, list_name, kind, suffix = match.groups()
    if negation or suffix:
        raise UserError(f"{match[0].strip()} has no equivalent")
    fields = {"action": "allow" if list_name.lower().startswith("w") else "block"}
    if kind.lower() == "auth":
        fields["unverified"] = "false"
    for pattern in _WORD.findall(line[match.end() :].partition("#")[0]):
        yield fields | {"pattern": pattern}


def _convert_fields(fields: _Fields, defaults: ImportDefaults) -> SenderEntry:
    scope = create_scope(fields.get("user"), fields.get("domain"))
    flag = fields.get("unverified", str(defaults.is_unverified))
    if (is_unverified := _BOOLEANS.get(flag.lower())) is None:
        raise UserError(f"invalid value {flag[:80]!r} for unverified: expected true or false")
    if not (action := fields.get("action", defaults.action)):
        raise UserError("no action: write allow or block, or give a default action")
    return create_entry(
        action.lower(),
        fields.get("pattern", ""),
        scope if any(scope) else defaults.scope,
        is_unverified=is_unverified,
    )


def _format_text_line(entry: SenderEntry) -> str:
    # Angle brackets keep an address that starts with "#" from being a comment.
    pattern = f"<{entry.pattern}>" if entry.pattern.startswith("#") else entry.pattern
    words = [entry.action, pattern]
    words += [f"{key}={quote(name, '@')}" for key, name in entry.scope._asdict().items() if name]
    return " ".join(words + ["unverified"] * entry.is_unverified) + "\n"
