"""Extracts the text that a mail client shows for an iCalendar invitation (RFC 5545)."""

import re

_FOLD = re.compile(r"\n[ \t]")
_PROPERTY = re.compile(
    r'^(BEGIN|END|SUMMARY|DESCRIPTION|LOCATION|COMMENT|URL)(?:;(?:[^":\n]++|"[^"\n]*+")*+)?:(.*)',
    re.MULTILINE | re.IGNORECASE | re.ASCII,
)
_ESCAPE = re.compile(r"\\([nN,;\\])")


def extract_calendar_text(source: str, subject: str) -> str:
    """Return the text properties, except those of alarms and a summary that repeats `subject`.

    Text that is not a calendar is returned unchanged.
    """
    properties = _PROPERTY.findall(_FOLD.sub("", source))
    values, is_in_alarm = [], False
    for name, value in properties:
        if name.upper() in ("BEGIN", "END"):
            is_in_alarm = name.upper() == "BEGIN" and value.strip().upper() == "VALARM"
        elif not is_in_alarm:
            text = _ESCAPE.sub(lambda escape: " " if escape[1] in "nN" else escape[1], value)
            if name.upper() != "SUMMARY" or text.strip() != subject.strip():
                values.append(text)
    return "\n".join(values) if properties else source
