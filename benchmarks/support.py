"""What the benchmarks share with the tests. It lives in test_support/, which is not installed."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "test_support"))

import carrying_trials
import contact_trials
import target_streams
from expert_episodes import ENVIRONMENTS, RANGES, expert_episode
from fault_scenario import strike
from fingertip_accuracy import Accuracy, GoalAsIs, measure_accuracy
from flood_inputs import flooding, stop_delay_s
from planning_problems import WORLD_CLEARANCE_M, Problem, generate
from running_stack import RunningStack

__all__ = [
    "ENVIRONMENTS",
    "RANGES",
    "WORLD_CLEARANCE_M",
    "Accuracy",
    "GoalAsIs",
    "Problem",
    "RunningStack",
    "carrying_trials",
    "contact_trials",
    "expert_episode",
    "flooding",
    "generate",
    "measure_accuracy",
    "stop_delay_s",
    "strike",
    "target_streams",
]
