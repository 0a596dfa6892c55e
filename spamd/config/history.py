"""The `history:` section of the config."""

from typing import Annotated

from msgspec import Meta, Struct

type Days = Annotated[float, Meta(ge=0, le=3650)]


class HistorySettings(Struct, frozen=True, forbid_unknown_fields=True):
    enabled: bool | None = None
    """None records the history only if the console is configured."""

    keep_days: Days = 30
    """The retention period of the rows. 0 records nothing."""

    keep_text_days: Days = 3
    """The retention period of the text, which never outlives its rows. 0 stores no text."""

    max_size_mb: Annotated[float, Meta(gt=0, le=2**30)] = 5000
    """Above this size the oldest text is deleted, and then the oldest rows."""
