"""Render the metrics in the Prometheus text format."""

import itertools
import time
from collections.abc import Iterator

from prometheus_client import generate_latest, metrics_core
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from spamd.metrics import MODEL_AGE, MODEL_INFO, MODEL_STARTER, Metric
from spamd.pipeline.processor import MessageProcessor

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _MetricsCollector(Collector):
    def __init__(self, processor: MessageProcessor) -> None:
        self._processor = processor

    def collect(self) -> Iterator[metrics_core.Metric]:
        model = self._processor.filter.model
        totals = self._processor.recorder.metrics.sum_slots()
        totals[MODEL_INFO, (model.id,)] = [1]
        totals[MODEL_AGE, ()] = [time.time() - model.created if model.created else 0]
        totals[MODEL_STARTER, ()] = [model.uses_starter]
        families: dict[Metric, metrics_core.Metric] = {}
        for (metric, label_values), cells in totals.items():
            name = metric.name.removesuffix("_total")
            family = families.setdefault(
                metric, metrics_core.Metric(name, metric.help, metric.kind)
            )
            labels = dict(zip(metric.labels, label_values, strict=True))
            if not metric.buckets:
                family.add_sample(metric.name, labels, cells[0])
                continue
            bounds = map(floatToGoString, (*metric.buckets, float("inf")))
            for bound, count in zip(bounds, itertools.accumulate(cells[:-1]), strict=True):
                family.add_sample(f"{name}_bucket", labels | {"le": bound}, count)
            family.add_sample(f"{name}_count", labels, sum(cells[:-1]))
            family.add_sample(f"{name}_sum", labels, cells[-1])
        yield from families.values()


def render_metrics(processor: MessageProcessor) -> bytes:
    return generate_latest(_MetricsCollector(processor))
