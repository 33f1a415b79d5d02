"""What a checkpoint holds, and when a run writes one."""

import atexit
import contextlib
import time
import weakref
from pathlib import Path
from typing import TYPE_CHECKING

from canter import runs
from canter.errors import CheckpointError
from canter.training.checkpoint_file import CheckpointFile
from canter.training.evaluator import History
from canter.training.reports import crossed
from canter.training.run_folder import RunFolder
from canter.training.saved_run import fixed_facts

if TYPE_CHECKING:
    from canter.training.run import Run

_MIN_SECONDS = 30.0
_REST = 50
"""Between checkpoints, training goes on for at least this many times as long as one takes."""


def _write(run: "Run", folder: RunFolder) -> Path:
    collector = run.collector
    folder.keep_earlier(run.plan, run.history, collector.learned_steps)
    notes = {
        "facts": fixed_facts(run.plan),
        "requested": min(run.requested, collector.steps),
        "collector": collector.notes(),
        "loop": run.loop.notes(),
        "evaluations": run.history.arrays(),
    }
    keep = run.plan.run.keep_checkpoints
    path = folder.save_checkpoint(
        run.plan, collector.learned_steps, collector.arrays(), notes, keep
    )
    folder.saved_steps = collector.steps
    folder.write_config(run.plan)  # Last, since a folder with only a config resumes from the start.
    return path


def restore(run: "Run", checkpoint: CheckpointFile, folder: RunFolder | None) -> None:
    """`folder` is the checkpoint's own, if the run goes on in it."""
    collector, notes = run.collector, checkpoint.notes
    collector.restore(checkpoint.fill(collector.arrays()), notes["collector"])
    run.loop.restore(notes["loop"])
    run.requested = min(notes["requested"], collector.steps)
    run.history = History(notes["evaluations"])
    if folder:
        folder.restore(notes)
        folder.saved_steps = collector.steps


class Checkpoints:
    def __init__(self, run: "Run") -> None:
        # Weak, so that dropping an agent frees its replay and its lock at once.
        self._reference = weakref.ref(run)
        self._behind: Run | None = None
        """The run, kept alive while it owes a checkpoint."""
        self.frequency = run.plan.run.checkpoint_freq if run.folder else 0
        self._copies: dict[Path, Path] = {}
        """The checkpoint that `save` last wrote in each other folder."""
        self._cost, self._written_at = 0.0, time.monotonic()
        self._wanted = self._at_an_end = False

    @property
    def _run(self) -> "Run":
        run = self._reference()
        assert run
        return run

    def write(self) -> None:
        """A state that is not whole and finite never replaces a good checkpoint."""
        run, start = self._run, time.monotonic()
        self._wanted, self._at_an_end, self._behind = False, False, None
        atexit.unregister(self.catch_up)
        if run.folder and run.loop.settled and run.collector.is_finite():
            _write(run, run.folder)
        self._written_at = time.monotonic()
        self._cost = self._written_at - start

    def save(self, folder: Path) -> None:
        run, path = self._run, folder.resolve()
        if not run.loop.settled:
            raise CheckpointError("training was cut off within a cycle, so it cannot be saved.")
        if not (run.loop.healthy and run.collector.is_finite()):
            raise run.collector.diverged()
        if run.folder and path == run.folder.path.resolve():
            self._wanted = True
            if not run.learning:  # A callback is told of a step before the logs have it.
                self.write()
            return
        ours = runs.checkpoints(path)[-1:] == [self._copies.get(path)]
        with contextlib.closing(RunFolder(folder, new=not ours)) as copy:
            if ours and runs.read_progress(path):
                raise runs.in_use(path)
            self._copies[path] = _write(run, copy).resolve()
            copy.save_policy(run.policy)

    def after_report(self, before: int, steps: int) -> None:
        if self.frequency is None:
            due = self._rested(_MIN_SECONDS)
        else:
            due = crossed(before, steps, self.frequency)
        if due or self._wanted:
            self.write()

    def after_learning(self, *, completed: bool) -> None:
        """Of many short calls in a row, most leave theirs to `catch_up`, at the latest on exit."""
        if self.frequency == 0 and not self._wanted:
            return
        if completed and self._at_an_end and not self._rested(0):
            if not self._behind:
                atexit.register(self.catch_up)
            self._behind = self._run
        else:
            self.write()
            self._at_an_end = True

    def catch_up(self) -> None:
        if self._behind:
            self.write()

    def _rested(self, at_least: float) -> bool:
        return time.monotonic() - self._written_at >= max(at_least, _REST * self._cost)
