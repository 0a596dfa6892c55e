"""A memoizing dictionary for functions of untrusted text."""

from collections.abc import Callable

_ENTRY_OVERHEAD = 32  # in characters


class BoundedCache[Value](dict[str, Value]):
    """`cache[text]` is `function(text)`. It is cleared when its keys exceed `max_characters`.

    `functools.lru_cache` bounds the number of entries, but not their size.
    """

    def __init__(self, function: Callable[[str], Value], max_characters: int) -> None:
        self._function, self._max_characters, self._character_count = function, max_characters, 0

    def __missing__(self, text: str) -> Value:
        if self._character_count > self._max_characters:
            self.clear()
            self._character_count = 0
        self._character_count += len(text) + _ENTRY_OVERHEAD
        value = self[text] = self._function(text)
        return value
