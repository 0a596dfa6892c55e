import os

from spamd.metrics import CONNECTIONS, MESSAGES, SIZE, Metrics


def test_reclaimed_slot_keeps_counters_and_resets_gauges():
    metrics = Metrics(slot_count=2)
    metrics.add(MESSAGES, "smtp", "ham")
    for connection_count in (5, None):
        if not (pid := os.fork()):
            metrics.claim_slot(1)
            metrics.add(MESSAGES, "smtp", "ham", amount=10)
            if connection_count:
                metrics.set(CONNECTIONS, connection_count, "smtp")
            os._exit(0)
        os.waitpid(pid, 0)
        assert metrics.sum_slots()[CONNECTIONS, ("smtp",)] == [connection_count or 0]
    assert metrics.sum_slots()[MESSAGES, ("smtp", "ham")] == [21]


def test_histogram_bucket_includes_its_upper_bound():
    metrics = Metrics()
    for size in (1024, 1025, 2**40):
        metrics.create_observer(SIZE)(size)
    assert metrics.sum_slots()[SIZE, ()] == [1, 1, *[0] * 8, 1, 2049 + 2**40]
