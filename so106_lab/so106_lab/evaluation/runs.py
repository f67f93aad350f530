"""Runs a sweep's episodes on several cores."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Generator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from contextlib import closing
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from tqdm import tqdm

from so106_core.errors import Refusal, So106Error
from so106_core.robot import Figures
from so106_description.figures import load_figures
from so106_lab.evaluation.episode import Trial, run_episode
from so106_lab.evaluation.policy import Policy
from so106_lab.evaluation.results import Results
from so106_lab.evaluation.sweep import Sweep

Finished = Generator[tuple[int, dict[str, Any]], None, None]  # A trial's index, and its record.


def evaluate(
    sweep: Sweep,
    policy: Policy | str | None = None,
    *,
    figures: Figures | None = None,
    jobs: int | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Run a sweep, and return what its result file would hold. It is the same for any `jobs`.

    Args:
        policy: A callable, or its name as `file.py:name` or `module:name`. None is the scripted
            policy. With more than one job, a callable must be picklable.
        figures: The controller's model, about which the plants are drawn.
        jobs: How many processes to use; one for each core by default.
    """
    results = Results(sweep, policy, figures or load_figures())
    fill(results, jobs, progress)
    return results.document()


def fill(results: Results, jobs: int | None, progress: bool) -> None:
    """Run every episode. If it is cut short, `results` keeps those that had ended."""
    sweep, policy = results.sweep, results.policy
    if results.figures.jaws is None:
        raise Refusal("the tasks need the gripper, and these figures have none")
    if jobs is not None and jobs < 1:
        raise Refusal(f"jobs is {jobs}: give 1 or more")
    conditions = sweep.conditions()
    trials = [  # Episode by episode, so that a run cut short has covered the cells evenly.
        Trial(results.figures, condition, plant, _seed(sweep.seed, episode))
        for episode, plant in enumerate(map(sweep.randomisation.draw, range(sweep.episodes)))
        for condition in conditions
    ]
    jobs = min(jobs or _cores(), len(trials) - 1)
    if jobs > 1:
        _check_portable(policy)
    with (
        closing(_finished(trials, policy, jobs)) as finished,
        tqdm(
            finished, total=len(trials), unit="episode", disable=None if progress else True
        ) as bar,
    ):
        for index, record in bar:
            episode, cell = divmod(index, len(conditions))
            results.add(cell, episode, record)


def _seed(seed: int, episode: int) -> int:
    return int(np.random.SeedSequence([seed, episode]).generate_state(1)[0])


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _check_portable(policy: Policy | str | None) -> None:
    try:
        pickle.dumps(policy)
    except (pickle.PicklingError, AttributeError, TypeError):
        raise Refusal(
            "the policy cannot be sent to another process: define it at the top of a module, "
            "name it as file.py:name, or use one job"
        ) from None


def _finished(trials: list[Trial], policy: Policy | str | None, jobs: int) -> Finished:
    # The first runs here, so that a broken policy shows at once and kernels are compiled once.
    here = 1 if jobs > 1 else len(trials)
    for index in range(here):
        yield index, run_episode(trials[index], policy)
    if here == len(trials):
        return
    context = multiprocessing.get_context("spawn")  # Forking is unsafe once a policy has threads.
    lifeline, held = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(jobs, context, initializer=_start_worker, initargs=(lifeline,))
    try:
        indices = {pool.submit(run_episode, trials[i], policy): i for i in range(1, len(trials))}
        for future in as_completed(indices):
            yield indices[future], future.result()
        pool.shutdown()
    except BrokenExecutor:
        raise So106Error(
            "a worker process died: if the policy ran out of memory, use fewer jobs; "
            'in a script, call evaluate under  if __name__ == "__main__":'
        ) from None
    finally:
        held.close()
        pool.shutdown()
        lifeline.close()


def _start_worker(lifeline: Connection) -> None:
    """Leave Ctrl+C to the parent, and end as soon as it lets go or dies, even in mid-episode."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def wait() -> None:
        lifeline.poll(None)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
