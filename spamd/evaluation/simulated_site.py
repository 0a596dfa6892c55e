"""A new site in a temporary directory, whose clock is the date of the message being replayed.

It stores, refits, validates and publishes with the daemon's own code. A refit takes no simulated
time, and every label is a correction by the administrator.
"""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import msgspec

from spamd.config.learning import LearningSettings
from spamd.config.schema import Config
from spamd.errors import UserError
from spamd.evaluation import online
from spamd.evaluation.online import SPAM, Feedback, OnlineCounts, OnlineSummary, StreamMessage
from spamd.evaluation.splits import Case
from spamd.filter import Filter
from spamd.model.settings import ModelSettings
from spamd.storage import changes, schema
from spamd.storage.changes import IncomingSample, Origin
from spamd.storage.labels import encode_document
from spamd.training import schedule
from spamd.training.service import TrainingService


class SimulatedSite:
    """An `OnlineFilter`. Each message's `case.group_key` must be its digest."""

    def __init__(self, service: TrainingService) -> None:
        self.service = service
        self.filter = self._load_filter()
        self.refit_count = self.rejected_refit_count = self.starter_message_count = 0
        self._has_unpublished_labels = False

    def classify_message(self, message: StreamMessage) -> str:
        self._update_model(message.timestamp)
        [outcome] = self.filter.check_all([message.case.sample.document])
        self.starter_message_count += outcome.starter
        return outcome.verdict

    def learn_message(self, message: StreamMessage) -> None:
        store, labels = self.service.store, schema.labels
        digest = cast(bytes, message.case.group_key)
        document = encode_document(message.case.sample.document)
        sample = IncomingSample(digest, 0, message.label, "", document)
        with store.write() as metadata:
            is_new = labels.c.serial > metadata.revision
            changes.add_labels(store, metadata, [[sample]], Origin("learn", is_correction=True))
            store.database.execute(labels.update().where(is_new).values(learned=message.timestamp))
        self._has_unpublished_labels = True

    def _update_model(self, timestamp: float) -> None:
        """Do what the daemon's learner would have done by `timestamp`."""
        is_refit_due = self._is_refit_due(timestamp)
        if is_refit_due:
            with self.service.store.database.lock_refits(wait=True):
                if validation := self.service.refitter.refit():
                    self.refit_count += not validation.is_rejected
                    self.rejected_refit_count += validation.is_rejected
        if is_refit_due or self._has_unpublished_labels:
            self.service.publisher.publish()
            self.filter, self._has_unpublished_labels = self._load_filter(), False

    def _is_refit_due(self, timestamp: float) -> bool:
        # The schedule measures a label's age by the real clock, so add the offset of the clocks.
        settings = self.service.config.learning
        max_age_hours = settings.refit_after_hours + (time.time() - timestamp) / 3600
        settings = msgspec.structs.replace(settings, refit_after_hours=max_age_hours)
        return schedule.is_refit_due(self.service.store, settings)

    def _load_filter(self) -> Filter:
        return Filter.for_site(self.service.config.state, self.service.config.model)


@contextmanager
def create_simulated_site(
    settings: ModelSettings, learning: LearningSettings
) -> Iterator[SimulatedSite]:
    """Yield a site with no labels, and delete its state directory afterwards."""
    if settings.is_textbook:
        raise UserError(
            f"--online: preset {settings.preset} has no starter model, and needs `spamd train` "
            "before it can classify; use --preset default, or --by-date"
        )
    settings = msgspec.structs.replace(settings, unwanted=(SPAM,))
    with (
        tempfile.TemporaryDirectory(prefix="spamd-evaluate-") as state,
        TrainingService(Config(state=Path(state), model=settings, learning=learning)) as service,
    ):
        yield SimulatedSite(service)


def evaluate_online(
    cases: Sequence[Case],
    settings: ModelSettings,
    learning: LearningSettings,
    feedback: Feedback = online.DEFAULT_FEEDBACK,
    on_progress: Callable[[int, int], None] | None = None,
) -> OnlineSummary:
    """Replay `cases` through a new site. `on_progress` receives (completed, total) messages."""
    with create_simulated_site(settings, learning) as site:
        stream, results = online.build_stream(cases, settings), []
        for result in online.replay_stream(stream, site, feedback):
            results.append(result)
            if on_progress:
                on_progress(len(results), len(stream))
    return OnlineSummary(
        feedback=feedback,
        tested=len(stream),
        undated=len(cases) - len(stream),
        scored_by_starter=site.starter_message_count,
        refits=site.refit_count,
        rejected_refits=site.rejected_refit_count,
        total=OnlineCounts.from_results(results),
        periods=online.divide_into_periods(results),
    )
