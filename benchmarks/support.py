"""What the benchmarks share with the tests. It lives in test_support/, which is not installed."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "test_support"))

from fault_scenario import strike
from flood_inputs import flooding, stop_delay_s
from running_stack import RunningStack

__all__ = ["RunningStack", "flooding", "stop_delay_s", "strike"]
