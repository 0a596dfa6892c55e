"""Templates and CSV files, in which text from mail stays text."""

import csv
import functools
import io
import unicodedata
import zoneinfo
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, tzinfo

import jinja2
from markupsafe import Markup

# Controls, format characters (which include the bidirectional ones), surrogates and separators.
_INVISIBLE_CATEGORIES = {"Cc", "Cf", "Cs", "Zl", "Zp"}
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def reveal_controls(text: str, keep: str = "") -> str:
    """Replace each invisible character that is not in `keep` with its code point."""
    if text.isprintable():
        return text
    return "".join(
        f"⟨U+{ord(char):04X}⟩"
        if unicodedata.category(char) in _INVISIBLE_CATEGORIES and char not in keep
        else char
        for char in text
    )


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    """A cell that a spreadsheet would evaluate gets a leading apostrophe."""
    output = io.StringIO()
    csv.writer(output, quoting=csv.QUOTE_ALL).writerows(map(_format_cell, row) for row in rows)
    return output.getvalue()


def _format_cell(value: object) -> str:
    text = "" if value is None else reveal_controls(str(value))
    is_formula = unicodedata.normalize("NFKC", text).lstrip().startswith(_FORMULA_PREFIXES)
    return "'" * is_formula + text


def find_time_zone(name: str) -> tzinfo:
    """Return UTC for an unknown name."""
    try:
        return zoneinfo.ZoneInfo(name)
    except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:
        return UTC


def _finalize_value(value: object) -> object:
    """Apply `reveal_controls` to all that a template prints, so that none can omit it."""
    return reveal_controls(value) if type(value) is str else value


def _escape_lines(text: str) -> Markup:
    return Markup.escape(reveal_controls(text, keep="\n\t"))


def _format_input_time(timestamp: float | None, time_zone: tzinfo) -> str:
    """Return the value of a datetime-local input."""
    return f"{datetime.fromtimestamp(timestamp, time_zone):%Y-%m-%dT%H:%M}" if timestamp else ""


@functools.cache
def get_environment() -> jinja2.Environment:
    packages = ("spamd.web.console", "spamd.evaluation")  # the second has chart.svg
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(list(map(jinja2.PackageLoader, packages))),
        autoescape=True,
        auto_reload=False,
        finalize=_finalize_value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "as_option": lambda name: (name, name.capitalize()),
        "datetime": datetime.fromtimestamp,
        "input_time": _format_input_time,
        "lines": _escape_lines,
        "number": "{:,}".format,
        "percent": lambda rate, digits=1: "–" if rate is None else f"{rate:.{digits}%}",
    }
    return environment
