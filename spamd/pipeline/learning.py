"""Run requests that use the store in a thread, since the store blocks on disk and network I/O."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from spamd.config.schema import Config
from spamd.policy.sender_learning import learn_with_senders
from spamd.policy.sender_service import SenderService
from spamd.sources.item import SourceItem
from spamd.storage.change_summary import ChangeSummary
from spamd.training.service import TrainingService

_executor = ThreadPoolExecutor(1)  # the store allows one writer at a time


async def learn_items(
    config: Config, label: str, items: list[SourceItem], protocol: str, user: str | None
) -> ChangeSummary:
    return await _run_in_thread(
        TrainingService,
        config,
        lambda service: learn_with_senders(service, label, items, source=protocol, user=user),
    )


async def forget_items(config: Config, items: list[SourceItem], user: str | None) -> ChangeSummary:
    return await _run_in_thread(
        TrainingService, config, lambda service: service.forget(items, user)
    )


async def run_sender_operation[T](config: Config, operation: Callable[[SenderService], T]) -> T:
    return await _run_in_thread(SenderService, config, operation)


async def _run_in_thread[S: (TrainingService, SenderService), T](
    service_type: type[S], config: Config, operation: Callable[[S], T]
) -> T:
    def run_operation() -> T:
        with service_type(config) as service:
            return operation(service)

    return await asyncio.get_running_loop().run_in_executor(_executor, run_operation)
