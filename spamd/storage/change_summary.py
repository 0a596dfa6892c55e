"""What a change did to the store. The field names are JSON keys of the HTTP API."""

from dataclasses import asdict, dataclass

_DESCRIPTIONS = {
    "added": "added",
    "relabelled": "relabelled",
    "reinforced": "known from `train`, now also a correction",
    "known": "already known",
    "forgotten": "forgotten",
    "still_labelled": "of them still stored under another label",
    "unknown": "not in the store",
    "dropped": "of the oldest dropped to stay under learning.max_store_mb",
}


@dataclass
class ChangeSummary:
    added: int = 0
    relabelled: int = 0
    reinforced: int = 0
    known: int = 0
    forgotten: int = 0
    still_labelled: int = 0
    unknown: int = 0
    dropped: int = 0

    @property
    def new_label_count(self) -> int:
        return self.added + self.relabelled + self.reinforced

    def include(self, other: ChangeSummary) -> None:
        for key, count in asdict(other).items():
            setattr(self, key, getattr(self, key) + count)

    def __str__(self) -> str:
        parts = [f"{count:,} {_DESCRIPTIONS[key]}" for key, count in asdict(self).items() if count]
        return ", ".join(parts) or "nothing changed"
