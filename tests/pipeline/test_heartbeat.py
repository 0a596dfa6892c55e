import sys

import pytest

from tests.support.client import encode_data
from tests.support.mail import HAM


@pytest.mark.parametrize("slow_method", ["record_scoring", "record_result"])
def test_overloaded_worker_keeps_sending_heartbeats(harness, slow_method):
    code = f"""
import time
from spamd.cli import main
from spamd.pipeline.recorder import Recorder
original = Recorder.{slow_method}
Recorder.{slow_method} = lambda *args, **kwargs: time.sleep(0.1) or original(*args, **kwargs)
main()
"""
    daemon = harness.start_daemon(
        harness.start_next_hop(), timeouts={"worker": 1}, command=[sys.executable, "-c", code]
    )
    clients = [harness.connect_client(daemon) for _ in range(25)]
    for client in clients:
        client.start_data()
    for client in clients:  # all messages end in one event loop iteration
        client.write(encode_data(HAM))
    assert [client.read_reply()[:3] for client in clients] == ["250"] * 25
