import subprocess
import sys

PROGRAM = """
import sys
import msgspec
from spamd.model.holdout_metrics import HoldoutMetrics

metrics = HoldoutMetrics(count=1, error=0.0, log_loss=0.0, rank_error=0.0)
assert msgspec.json.decode(msgspec.json.encode(metrics), type=HoldoutMetrics) == metrics
assert "numpy" not in sys.modules
"""


def test_serializing_holdout_metrics_does_not_import_numpy():
    assert subprocess.run([sys.executable, "-c", PROGRAM], check=False).returncode == 0
