"""Criteria that select labels."""

from typing import NamedTuple


class Selection(NamedTuple):
    """Selects the labels that meet every criterion that is not None."""

    since: float | None = None
    until: float | None = None
    source: str | None = None  # the command or protocol, or a file or directory that was read
    user: str | None = None
    class_name: str | None = None
    is_correction: bool | None = None
    is_disputed: bool | None = None
    after: int | None = None  # a serial
    through: int | None = None


# Users' labels that the last fit left out, and labels from `train` that it took to be misfiled.
DISPUTED = Selection(is_correction=True, is_disputed=True)
SUSPECT = Selection(is_correction=False, is_disputed=True)
