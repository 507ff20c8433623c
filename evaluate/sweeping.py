"""`sweep`: a run for each setting and seed of a grid."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from lookonce.evaluate.grids import Grid, label_text, read_grid
from lookonce.evaluate.sweep_folder import Description, Entry, read_result
from lookonce.evaluate.sweep_job import Job
from lookonce.evaluate.sweep_plan import Planner, Split
from lookonce.evaluate.sweep_workers import workers_for
from lookonce.evaluate.time_estimate import duration_text, operations_per_second
from lookonce.store.disk import StrPath
from lookonce.store.errors import LookonceError
from lookonce.store.hardware import import_torch
from lookonce.store.locking import is_vacant, sole_writer
from lookonce.store.messages import progress, say
from lookonce.store.reading import Store
from lookonce.train.settings import parse_size

TUNING_HOLDOUT = 0.2
Plan = Callable[[Any, dict[str, Any], Sequence[int]], tuple[Entry, list[Job]]]  # from a setting, its label and seeds


def sweep(
    store: StrPath,
    grid: StrPath,
    questions: StrPath,
    annotations: StrPath | None,
    out: StrPath,
    *,
    test_questions: StrPath | None = None,
    test_annotations: StrPath | None = None,
    seeds: Sequence[int] = (),
    use: Sequence[str] = (),
    keep_models: bool = False,
    max_memory: str | None = None,
    devices: Sequence[str] = (),
    ray: str | None = None,
    **overrides: Any,
) -> dict[str, Any]:
    """Trains and scores what `out` lacks of a grid, which is a TOML file or a shipped name.

    Without `test_questions`, a held-out fifth of `questions` is scored: that is the way to tune.
    `overrides` are options of `train`, such as `model` and `steps`, that replace the grid's.
    Returns the counts of runs `trained` and `cached`, and the list of those that `failed`.
    """
    if test_annotations and not test_questions:
        raise LookonceError("--test-annotations needs --test-questions. Give both.")
    overrides = {name: value for name, value in overrides.items() if value is not None}
    chosen = read_grid(grid, ({} if test_questions else {"holdout": TUNING_HOLDOUT}) | overrides)
    memory, out = None if max_memory is None else parse_size(max_memory), Path(out).absolute()
    train = Split(questions, annotations or questions)
    test = Split(test_questions, test_annotations or test_questions) if test_questions else None
    planner = Planner(Store.open(store), train, test, out, use, memory, keep_models)
    names = Path(questions).name, Path(test_questions).name if test_questions else None
    return run_grid(chosen, seeds, planner.plan, names, out, devices, ray)


def run_grid(
    grid: Grid,
    seeds: Sequence[int],
    plan: Plan,
    names: tuple[str, str | None],
    out: Path,
    devices: Sequence[str],
    ray: str | None,
) -> dict[str, Any]:
    """`names` are those of the training and test files."""
    grid = replace(grid, seeds=list(dict.fromkeys(seeds)) or grid.seeds)
    if not is_vacant(out):
        Description.read(out)
    with sole_writer(out):
        if is_vacant(out):  # marks the folder as a sweep's before anything else is put in it
            Description(grid.title, grid.seeds, *names, []).write(out)
        say(f"{grid.title}. Settings: {len(grid.settings):,}. Seeds: {len(grid.seeds)}.")
        entries, jobs, failed = _plan(plan, grid)
        Description(grid.title, grid.seeds, *names, entries).write(out)
        for job in jobs:
            job.drop_unwanted_checkpoint()  # one that a killed sweep left
        waiting = list({job.folder: job for job in jobs if not job.is_finished}.values())
        cached = sum(job.is_finished for job in jobs)
        lost = _run(waiting, cached, devices, ray) if waiting else []
    return {"trained": len(waiting) - len(lost), "cached": cached, "failed": failed + lost}


def _plan(plan: Plan, grid: Grid) -> tuple[list[Entry], list[Job], list[dict[str, str]]]:
    """A setting that cannot be prepared fails alone, unless they all do."""
    import_torch()  # before the tokenizer's library does, so that it gets our settings
    entries, jobs, failed = [], list[Job](), []
    with progress("Preparing", len(grid.settings), "settings") as bar:
        for setting, label in zip(grid.settings, grid.labels(), strict=True):
            try:
                entry, planned = plan(setting, label, grid.seeds)
            except LookonceError as error:
                entry, planned = Entry(label, setting.options, {}, None, []), []
                failed += [{"run": f"{label_text(label)}, seed {seed}", "reason": str(error)} for seed in grid.seeds]
            entries.append(entry)
            jobs += planned
            bar.update()
    if not jobs:
        raise LookonceError(failed[0]["reason"])
    for reason in dict.fromkeys(failure["reason"] for failure in failed):
        say(f"Some settings cannot run: {reason}")
    # Seed by seed, so that a report of an unfinished sweep already has every setting.
    return entries, sorted(jobs, key=lambda job: grid.seeds.index(job.seed)), failed


def _run(jobs: list[Job], cached: int, devices: Sequence[str], ray: str | None) -> list[dict[str, str]]:
    failed = []
    with workers_for(devices, ray) as workers:
        count = min(workers.count, len(jobs))
        seconds = sum(job.operations() for job in jobs) / operations_per_second(
            None if ray else next(iter(devices), None)
        )
        # Workers on one machine's processor share the rate that was just measured.
        seconds /= 1 if not ray and set(devices) == {"cpu"} else count
        say(
            f"{len(jobs):,} runs to do, {count} at a time, and {cached:,} finished. "
            f"That is roughly {duration_text(seconds)} on hardware like this machine's."
        )
        with closing(workers.run(jobs)) as outcomes:
            for number, (job, reason) in enumerate(outcomes, 1):
                result = None if reason else read_result(Path(job.folder))
                outcome = f"scores {result['accuracy']:.2f}." if result else f"failed: {reason}"
                say(f"Run {number:,} of {len(jobs):,} ({job.title}) {outcome}")
                failed += [{"run": job.title, "reason": reason}] if reason else []
    return failed
