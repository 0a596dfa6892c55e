"""A streaming mail filter. As a library: `Filter.load(path).check(raw_bytes)`."""

from spamd.extensions import install_finder

# Lazy, so that `spamd --help` does not import NumPy.
lazy from spamd.filter import Filter, Outcome

__all__ = ["Filter", "Outcome"]

install_finder()
