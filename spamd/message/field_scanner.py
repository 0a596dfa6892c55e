"""Finds fields in a decoded header block. It is compiled with the C types in field_scanner.pxd."""

from collections.abc import Iterable

_MAX_BIT = 30  # stands for any longer name too


class FieldScanner:
    """Finds the fields of the given lower-case names."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = frozenset(names)
        # Bit n of item `ord(c) & 31` is set if a name starts with c and has n characters. It
        # rejects most other fields without creating a string.
        self._lengths_by_initial = [0] * 32
        for name in self._names:
            self._lengths_by_initial[ord(name[0]) & 31] |= 1 << min(len(name), _MAX_BIT)

    def find_fields(self, header: str) -> list[tuple[str, str]]:
        """Return (lower-case name, raw value) for each field. `header` has LF line ends."""
        fields = []
        length = len(header)
        start = 0
        while start < length:
            end = header.find("\n", start)
            while 0 <= end < length - 1 and header[end + 1] in " \t":
                end = header.find("\n", end + 1)
            if end < 0:
                end = length
            name_lengths = self._lengths_by_initial[ord(header[start]) & 31]
            offset = start
            while name_lengths and offset < end and 32 < ord(header[offset]) < 127:
                if header[offset] == ":":
                    break
                offset += 1
            name_end = offset
            while offset < end and header[offset] in " \t":
                offset += 1
            is_selected = name_lengths >> min(name_end - start, _MAX_BIT) & 1
            if is_selected and offset < end and header[offset] == ":":
                name = header[start:name_end].lower()
                if name in self._names:
                    fields.append((name, header[offset + 1 : end]))
            start = end + 1
        return fields
