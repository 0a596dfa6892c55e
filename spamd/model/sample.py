"""A training sample."""

from typing import NamedTuple

from spamd.message.document import Document


class Sample(NamedTuple):
    document: Document
    label: str
    is_correction: bool = False  # a deliberate label, which is never suspected of being wrong
