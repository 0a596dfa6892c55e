"""Read an alias file in the format of Postfix's virtual(5)."""

import re
from collections.abc import Iterator
from pathlib import Path

from spamd.errors import UserError
from spamd.policy.addresses import MailAddress, normalize_domain, parse_address

MAX_FILE_BYTES = 16 * 1024**2

# By pattern: `user@domain`, `user`, `@domain`, or a domain that the file declares.
type Aliases = dict[str, tuple[MailAddress, ...]]

_QUOTED = r'"(?:\\.|[^"\\])*+"'
_ENTRY = re.compile(rf'((?:{_QUOTED}|[^\s",;])++)\s++(.+)')
_COMMENT = re.compile(rf"({_QUOTED})|\([^()]*+\)|(?<!\S)#.*")
_LIST_ITEM = re.compile(rf'(?:{_QUOTED}|[^",;])++')
_WORD = re.compile(rf'(?:{_QUOTED}|[^\s"])++')
_BALANCED_QUOTES = re.compile(rf'(?:{_QUOTED}|[^"])*+')
_INVALID_CHARACTER = re.compile(r"[\0-\x08\x0e-\x1f\ufffd]")


def read_aliases(path: Path | None) -> Aliases:
    """Raise UserError if the file is unreadable or invalid. With no `path` there are no aliases."""
    if not path:
        return {}
    try:
        if path.exists() and not path.is_file():  # reading a pipe would block
            raise ValueError("not a regular file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"larger than the limit of {MAX_FILE_BYTES} bytes")
        # A comment may be in any encoding.
        return parse_aliases(path.read_text("utf-8-sig", "replace"))
    except OSError as error:
        raise UserError(f"users.aliases: cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UserError(f"users.aliases: {path}: {error}") from None


def parse_aliases(text: str) -> Aliases:
    """Raise ValueError with the line number. As in postmap, the first of two duplicates counts."""
    aliases: Aliases = {}
    for line_number, line in _join_logical_lines(text):
        try:
            aliases.setdefault(*_parse_entry(line))
        except ValueError as error:
            raise ValueError(f"line {line_number}: {error}: {line[:80]!r}") from None
    return aliases


def _join_logical_lines(text: str) -> Iterator[tuple[int, str]]:
    first_line_number, parts = 0, list[str]()
    for line_number, line in enumerate(text.split("\n"), 1):
        if not (content := _COMMENT.sub(r"\1", line).strip()):
            continue
        if not line[0].isspace():
            if parts:
                yield first_line_number, " ".join(parts)
            first_line_number, parts = line_number, []
        elif not parts:
            raise ValueError(f"line {line_number}: starts with white space, but continues no line")
        parts.append(content)
    if parts:
        yield first_line_number, " ".join(parts)


def _parse_entry(line: str) -> tuple[str, tuple[MailAddress, ...]]:
    if _INVALID_CHARACTER.search(line):
        raise ValueError("expected UTF-8 text (the source file, not postmap's output)")
    if not _BALANCED_QUOTES.fullmatch(line):
        raise ValueError("a quotation mark is not closed")
    if not (match := _ENTRY.fullmatch(line)):
        raise ValueError("expected a pattern, white space, and one or more addresses")
    pattern, result = match.groups()
    if pattern.endswith(":") or pattern.startswith("/"):
        raise ValueError("expected the format of virtual(5), not aliases(5) or a regexp table")
    targets = tuple(map(parse_address, _split_addresses(result)))
    if not targets or not all(target.local_part or target.domain for target in targets):
        raise ValueError("an address is empty")
    if not all(target.local_part for target in targets[1:]):
        raise ValueError("only the first address may have the form @domain")
    key = parse_address(pattern)
    return str(key) if key.domain else normalize_domain(key.local_part), targets


def _split_addresses(result: str) -> Iterator[str]:
    """Commas or white space separate addresses. In `Name <address>`, the name is ignored."""
    for item in _LIST_ITEM.findall(result):
        words = _WORD.findall(item)
        yield from [word for word in words if word.startswith("<")] or words
