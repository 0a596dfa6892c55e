"""The writer's sinks for correspondents and for the mail sent to spam traps."""

import time
from contextlib import suppress

from spamd.config.learning import SPAM_TRAP_USER
from spamd.config.schema import Config
from spamd.pipeline.observations import TrappedMessage
from spamd.policy.sender_service import SenderService
from spamd.sources.item import SourceItem
from spamd.storage import model_registry
from spamd.storage.correspondents import SentMessage
from spamd.storage.errors import DailyLimitError, SuspendedUserError
from spamd.training.service import TrainingService

_EXPIRY_INTERVAL_SECONDS = 24 * 3600


class CorrespondentSink:
    record_type = SentMessage

    def __init__(self, config: Config) -> None:
        self._config = config
        self._next_expiry_time = 0.0

    def write_records(self, records: list[SentMessage]) -> None:
        with SenderService(self._config) as service:
            service.record_correspondents(records)

    def run_maintenance(self) -> bool:
        if time.monotonic() >= self._next_expiry_time:
            with SenderService(self._config) as service:
                service.expire_correspondents()
            self._next_expiry_time = time.monotonic() + _EXPIRY_INTERVAL_SECONDS
        return False


class SpamTrapSink:
    record_type = TrappedMessage

    def __init__(self, config: Config) -> None:
        self._config = config

    def write_records(self, records: list[TrappedMessage]) -> None:
        """Learn one at a time, so that those before the daily limit are kept."""
        with (
            TrainingService(self._config) as service,
            suppress(DailyLimitError, SuspendedUserError),
        ):
            base = model_registry.get_base(service.store)
            unwanted = list(filter(self._config.model.is_unwanted, base.samples if base else ()))
            class_name = unwanted[0] if unwanted and "spam" not in unwanted else "spam"
            for record in records:
                item = SourceItem("spam trap", record.content)
                service.learn(class_name, [item], source="trap", user=SPAM_TRAP_USER)

    def run_maintenance(self) -> bool:
        return False
