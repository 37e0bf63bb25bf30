"""Runs each contender on its work, in turn, and checks that the work was done."""

import contextlib
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from benchmark import homes
from benchmark.floor import PROMPT

HERE = Path(__file__).resolve().parent
BATCHCODE, FLOOR = "batchcode", "floor"
PEERS = {"openai": "3.76.1", "openai-agents": "0.28.0"}


class RunFailed(Exception):
    pass


class Trial(NamedTuple):
    """One contender's work. The fields from `stock` on are for batchcode alone."""

    tasks: int = 1
    parallel: int = 1
    latency: float = 0
    reads: int = 1  # calls of read_file before the submission
    runner: str = BATCHCODE
    label: str = ""  # tells apart a row's trials of one runner
    stock: homes.Stock | None = None  # the sessions that the home starts with
    keys: Mapping[str, object] = {}  # added to each task
    inherited: int = 0  # msgs that each new session must hold besides its own
    words: tuple[str, ...] = ()  # a command to run in place of `task`, with `tasks` 0
    lines: int = 0  # the least that it must print

    @property
    def name(self) -> str:
        return ", ".join(filter(None, (self.runner, self.label)))


class Figures(NamedTuple):
    name: str
    wall: float
    cpu: float
    mib: float
    written: float  # bytes, to files


class Seen(NamedTuple):
    submitted: int
    received: int  # bytes of request bodies


class LoadServer:
    def __init__(self, python: Path, document: Path, trial: Trial) -> None:
        command = [python, "-IS", HERE / "load_server.py", document, str(trial.latency), str(trial.reads)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.port = int(self._process.stdout.readline())

    def seen(self) -> Seen:
        self._process.stdin.write(b"\n")
        return Seen(*map(int, self._process.stdout.readline().split()))

    def close(self) -> None:
        self._process.communicate()


class Rig:
    def __init__(self, scratch: Path, runs: int, scale: float) -> None:
        self.scratch, self.runs, self.scale = scratch, runs, scale
        self.peers: list[str] = []
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        # A bare venv has no site-packages to scan, and a copy of the package cannot change under the run.
        set_up(sys.executable, "-m", "venv", "--without-pip", scratch / "bare")
        self.python = scratch / "bare/bin/python"
        shutil.copytree(HERE.parents[1] / "batchcode", scratch / "code/batchcode")
        set_up(self.python, "-I", "-m", "compileall", "-qf", scratch / "code")
        self._document = self.folder() / "document.md"
        self._document.write_text("A line of the document that every task reads.\n" * 90)

    def install_peers(self) -> None:
        print("installing the peers", file=sys.stderr)
        set_up(sys.executable, "-m", "venv", self.scratch / "peers")
        pins = (f"{name}=={version}" for name, version in PEERS.items())
        set_up(self.scratch / "peers/bin/python", "-m", "pip", "install", "--no-cache-dir", *pins)
        self.peers = list(PEERS)

    def size(self, full: int) -> int:
        return max(1, round(full * self.scale))

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def measure(
        self, *trials: Trial, brief: bool = False, run: Callable[[Trial], Figures] | None = None
    ) -> list[Figures]:
        """The medians of interleaved runs; brief work is noisier and gets three times as many.

        `run` carries out a trial that is not one of agents. A peer that fails is dropped, and its figures are NaN.
        """
        run = run or self._run
        samples: list[list[Figures]] = [[] for _ in trials]
        failed = set()
        for turn in range(1 + self.runs * (3 if brief else 1)):
            for trial, own in zip(trials, samples, strict=True):
                warm_up = trial._replace(tasks=min(trial.tasks, 1), latency=0, reads=1)
                try:
                    if trial.name not in failed:
                        own.append(run(trial if turn else warm_up))
                except RunFailed as failure:
                    if trial.runner not in PEERS:
                        raise
                    print(failure, file=sys.stderr)
                    failed.add(trial.name)
                    own[:] = [Figures(trial.name, *[float("nan")] * 4)] * 2
        for _, *timed in samples:
            print(f"  {timed[0].name}:", *(f"{each.wall:.3f}" for each in timed), "s", file=sys.stderr)
        return [medians(timed) for _, *timed in samples]

    def _run(self, trial: Trial) -> Figures:
        folder = self.folder()
        home = folder / "home"
        home.mkdir(0o700)
        with self.server(trial) as server:
            command = self._prepare(trial, folder, server.port)
            with trial.stock.lent_to(home) if trial.stock else contextlib.nullcontext():
                status, figures = self.meter(trial.name, command, folder)
            done = {"submitted": server.seen().submitted}
        if trial.runner == BATCHCODE:
            done["saved"] = homes.count_saved(home, trial.stock, trial.inherited + 2 * trial.reads + 4)
        printed, errors = ((folder / name).read_bytes() for name in ("stdout", "stderr"))
        lines = printed.count(b"\n")
        if status or set(done.values()) != {trial.tasks} or lines < max(trial.lines, trial.tasks):
            counts = ", ".join(f"{count} {what}" for what, count in done.items())
            summary = f"{trial.name}: exit status {status}, {lines} lines; of {trial.tasks} tasks, {counts}."
            raise RunFailed(f"{summary}\n{errors[-600:].decode(errors='replace')}")
        return figures

    def _prepare(self, trial: Trial, folder: Path, port: int) -> list[str | Path]:
        """Writes the run's input, and returns its command."""
        tasks = [{"content": PROMPT.format(number), **trial.keys} for number in range(trial.tasks)]
        homes.write_json(folder / "stdin", tasks)
        sizes = [str(port), str(trial.tasks), str(trial.parallel)]
        if trial.runner == FLOOR:
            return [self.python, "-IS", HERE / "floor.py", *sizes]
        if trial.runner in PEERS:
            return [self.scratch / "peers/bin/python", HERE / "peers.py", trial.runner, *sizes]
        task = (
            "task",
            "--modelconf=load",
            "--websearch=none",
            f"--parallel={trial.parallel}",
            "--tasks-stdin",
        )
        return [*self.batchcode(folder, port), *(trial.words or task)]

    def server(self, trial: Trial) -> contextlib.AbstractContextManager[LoadServer]:
        return contextlib.closing(LoadServer(self.python, self._document, trial))

    def batchcode(self, folder: Path, port: int) -> list[str | Path]:
        """Gives the folder's home the profile `load`, and returns the command that starts batchcode."""
        url = f"http://127.0.0.1:{port}/v1/chat/completions"
        profile = {"url": url, "model": "m", "api_key": "none", "read_roots": [str(self._document.parent)]}
        profile["max_repeats"] = 0  # the load server repeats one call
        command = [self.python, "-m", "batchcode"]
        options = {"input": json.dumps(profile), "env": self._environment(folder), "cwd": folder}
        set_up(*command, "gconf", "add", "load", "--heredoc", **options)
        return command

    def _environment(self, folder: Path) -> dict[str, str]:
        """Nothing is inherited: no key, no proxy and no PYTHONDONTWRITEBYTECODE."""
        return {
            "PATH": os.defpath,
            "LANG": "C.UTF-8",
            "HOME": str(folder),
            "BATCHCODE_HOME": str(folder / "home"),
            "PYTHONPATH": str(self.scratch / "code"),
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
        }

    def meter(self, name: str, command: list[str | Path], folder: Path) -> tuple[int, Figures]:
        """Runs a command on the folder's files `stdin`, `stdout` and `stderr`. The first result is its exit status."""
        os.sync()  # or batchcode's syncs would pay for what came before it
        metered = [self.python, "-IS", HERE / "meter.py", "report", *command]
        with (
            open(folder / "stdin") as stdin,
            open(folder / "stdout", "w") as out,
            open(folder / "stderr", "w") as err,
        ):
            streams = {"stdin": stdin, "stdout": out, "stderr": err}
            if subprocess.run(metered, env=self._environment(folder), cwd=folder, **streams).returncode:
                raise RunFailed(f"The meter failed.\n{(folder / 'stderr').read_text()[-600:]}")
        status, wall, cpu, kib, written = map(float, (folder / "report").read_text().split())
        printed = sum((folder / stream).stat().st_size for stream in ("stdout", "stderr"))
        return int(status), Figures(name, wall, cpu, kib / 1024, written - printed)


def medians(samples: list[Figures]) -> Figures:
    names, *columns = zip(*samples, strict=True)
    return Figures(names[0], *map(statistics.median, columns))


def set_up(*command: str | Path, **options: object) -> None:
    finished = subprocess.run(command, capture_output=True, text=True, **options)
    if finished.returncode:
        raise RunFailed(f"`{' '.join(map(str, command))}` failed.\n{finished.stderr[-600:]}")
