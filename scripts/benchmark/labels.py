"""The rows for `map`: a label for each ticket of a table."""

import json
from pathlib import Path
from typing import NamedTuple

from benchmark.homes import write_json
from benchmark.label_floor import SCHEMA
from benchmark.load_server import LABELS
from benchmark.rig import FLOOR, HERE, Figures, Rig, RunFailed, Trial
from benchmark.rows import Row, Target, memory, row

PROMPT = "Classify this ticket as bug, request or other: {text}"
TEXTS = (
    "Since the update, the report stays blank whenever I pick two regions.",
    "Could the calendar show week numbers? We plan all our shifts by them.",
    "We have moved offices, so where should I send you our new address?",
)
PARALLEL = 64


class Traces(NamedTuple):
    """What a run leaves, which is the same every time."""

    folder: Path
    body: float  # bytes a request
    mib: float  # of the home
    files: int  # in the home, with its folders


class Labelling:
    """Runs trials whose tasks are the rows of a table, and keeps the traces of batchcode's last."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.traces: Traces | None = None

    def run(self, trial: Trial) -> Figures:
        folder = self.rig.folder()
        with self.rig.server(trial) as server:
            status, figures = self.rig.meter(trial.name, self._prepare(trial, folder, server.port), folder)
            asked, received = server.seen()
        right = 0 if status else count_right(folder / "out.jsonl")
        if (asked, right) != (trial.tasks, trial.tasks):
            summary = (
                f"{trial.name}: exit status {status}; of {trial.tasks} rows, {asked} asked, {right} right."
            )
            raise RunFailed(f"{summary}\n{(folder / 'stderr').read_text()[-600:]}")
        if trial.runner != FLOOR:
            sizes = [path.stat().st_blocks * 512 for path in folder.glob("home/**/*")]
            self.traces = Traces(folder, received / asked, sum(sizes) / 2**20, len(sizes))
        return figures

    def list_batches(self) -> Figures:
        folder = self.traces.folder
        command = [self.rig.python, "-m", "batchcode", "batch", "list"]
        status, figures = self.rig.meter("`batch list` afterwards", command, folder)
        if status or "tickets" not in (folder / "stdout").read_text():
            raise RunFailed(f"`batch list` failed.\n{(folder / 'stderr').read_text()[-600:]}")
        return figures

    def _prepare(self, trial: Trial, folder: Path, port: int) -> list[str | Path]:
        """Writes the run's input, and returns its command."""
        (folder / "stdin").touch()
        with (folder / "tickets.csv").open("w") as file:
            file.write("id,text\n")
            file.writelines(f'{n},"Ticket {n}: {TEXTS[n % 3]}"\n' for n in range(trial.tasks))
        if trial.runner == FLOOR:
            return [self.rig.python, "-IS", HERE / "label_floor.py", str(port), str(trial.parallel), PROMPT]
        write_json(folder / "schema.json", SCHEMA)
        flags = ("--modelconf=load", "--answer-schema=schema.json", "--out=out.jsonl", "--batch=tickets")
        words = ("map", "tickets.csv", PROMPT, f"--parallel={trial.parallel}", *flags)
        return [*self.rig.batchcode(folder, port), *words]


def count_right(table: Path) -> int:
    with table.open() as file:
        rows = map(json.loads, file)
        return len({row["id"] for row in rows if row["label"] == LABELS[int(row["id"]) % 3]})


@row
def labels(rig: Rig) -> Row:
    trial, work = Trial(rig.size(5000), PARALLEL), Labelling(rig)
    ours, floor = figures = rig.measure(trial, trial._replace(runner=FLOOR), run=work.run)
    targets = [
        Target("CPU, against the floor's", ours.cpu / floor.cpu, 3, "×"),
        Target("a request's body", work.traces.body, 520, "bytes"),
        Target("the home on disk", work.traces.mib, 5, "MiB"),
        Target("files and folders in the home", work.traces.files, 50, "files"),
    ]
    return Row(f"`map` of {trial.tasks:,} rows, {PARALLEL} at a time", figures, targets)


@row
def million(rig: Rig) -> Row:
    """The large table is labelled once, which is long enough to even out the noise."""
    few, many = (Trial(rows, PARALLEL, label=f"{rows:,} rows") for rows in map(rig.size, (5000, 1_000_000)))
    work = Labelling(rig)
    (small,) = rig.measure(few, run=work.run)
    large = work.run(many)
    pace = large.wall / many.tasks / (small.wall / few.tasks)
    targets = [Target(f"time a row, against {few.label}", pace, 1.2, "×"), memory(large, 400)]
    return Row(f"`map` of {many.label}, {PARALLEL} at a time", [large, small, work.list_batches()], targets)
