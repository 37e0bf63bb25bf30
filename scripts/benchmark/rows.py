"""The benchmark's rows. Each is one function under `@row`, and its name is what `--only` takes."""

from collections.abc import Callable
from typing import NamedTuple

from benchmark.homes import Stock, history
from benchmark.rig import FLOOR, Figures, Rig, Trial


class Target(NamedTuple):
    what: str
    figure: float
    most: float
    unit: str


class Row(NamedTuple):
    work: str
    figures: list[Figures]
    targets: list[Target]


ROWS: dict[str, Callable[[Rig], Row]] = {}


def row(function: Callable[[Rig], Row]) -> Callable[[Rig], Row]:
    ROWS[function.__name__] = function
    return function


def memory(figures: Figures, most: int) -> Target:
    return Target("peak memory", figures.mib, most, "MiB")


def race(rig: Rig, work: str, trial: Trial, most: float, most_mib: int = 0) -> Row:
    """The same work for batchcode, the floor and any peers."""
    rivals = (trial._replace(runner=runner) for runner in (FLOOR, *rig.peers))
    ours, floor, *_ = figures = rig.measure(trial, *rivals, brief=trial.tasks == 1)
    wall = Target("wall, against the floor's", ours.wall / floor.wall, most, "×")
    return Row(work, figures, [wall, memory(ours, most_mib)] if most_mib else [wall])


@row
def cold(rig: Rig) -> Row:
    return race(rig, "One task, cold", Trial(), 1.6)


@row
def busy(rig: Rig) -> Row:
    trial = Trial(rig.size(1000), 16)
    return race(rig, f"{trial.tasks:,} tasks, 16 at a time, no latency", trial, 1.75)


@row
def wide(rig: Rig) -> Row:
    trial = Trial(rig.size(1000), rig.size(256), 0.5 * rig.scale)
    return race(
        rig, f"{trial.tasks:,} tasks, {trial.parallel} at a time, {trial.latency:g} s a reply", trial, 1.15
    )


@row
def flood(rig: Rig) -> Row:
    trial = Trial(rig.size(2500), rig.size(2500), 2 * rig.scale)
    return race(rig, f"{trial.tasks:,} tasks at once, {trial.latency:g} s a reply", trial, 1.5, most_mib=300)


@row
def steps(rig: Rig) -> Row:
    count = rig.size(250)
    short, long = (Trial(reads=reads, label=f"{reads} steps") for reads in (count, 2 * count))
    ours, floor, half = figures = rig.measure(long, Trial(reads=long.reads, runner=FLOOR), short)
    cpu = Target("CPU, against the floor's", ours.cpu / floor.cpu, 1, "×")
    # Linear growth gives 2 and quadratic 4. Longer IDs account for the allowance.
    growth = Target(f"bytes written, against {count} steps", ours.written / half.written, 2.05, "×")
    return Row(f"One run of {long.reads} steps", figures, [cpu, growth])


@row
def many(rig: Rig) -> Row:
    count = rig.size(2000)
    trials = (Trial(tasks, 64, label=f"{tasks:,} tasks") for tasks in (10 * count, count))
    large, small = figures = rig.measure(*trials)
    pace = Target(f"time a task, against {count:,} tasks", large.wall / small.wall / 10, 1.2, "×")
    return Row(f"{10 * count:,} tasks, 64 at a time", figures, [pace, memory(large, 150)])


@row
def home(rig: Rig) -> Row:
    count = rig.size(50_000)
    stock = Stock(rig.folder(), dict.fromkeys((f"session-{n:010x}" for n in range(count)), history(1, 100)))
    listing = Trial(0, words=("session", "list"))
    task, empty, listed, _ = figures = rig.measure(
        Trial(stock=stock, label="one task"),
        Trial(label="one task, empty home"),
        listing._replace(stock=stock, lines=count, label="`session list`"),
        listing._replace(label="`session list`, empty home"),
        brief=True,
    )
    targets = [
        Target("one task's wall, against an empty home's", task.wall / empty.wall, 2.5, "×"),
        Target("`session list`, against that same empty-home task", listed.wall / empty.wall, 2.5, "×"),
    ]
    return Row(f"A home of {count:,} sessions", figures, targets)


@row
def forks(rig: Rig) -> Row:
    """That the source is parsed once is a count, so tests/e2e/test_work.py checks it."""
    stock = Stock(rig.folder(), {"source": history(250, 2000)})
    trial = Trial(rig.size(200), 16, stock=stock, keys={"fork_from": "source"}, inherited=500)
    figures = rig.measure(trial)
    return Row(f"{trial.tasks} forks of a 1 MB history, 16 at a time", figures, [memory(figures[0], 200)])
