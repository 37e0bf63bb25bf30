"""Declares and runs `batchcode batch diff` and `batchcode batch apply`."""

from __future__ import annotations

import os
from argparse import Namespace
from collections import Counter
from typing import TYPE_CHECKING

from batchcode import codec
from batchcode.api.batches import StoredBatch
from batchcode.cli import terminal
from batchcode.cli.parser import Command, Parser
from batchcode.cli.run_flags import add_where
from batchcode.failure import Failure, warning
from batchcode.store.lifecycle import opened_home

if TYPE_CHECKING:
    from batchcode.api.patches import Application, TaskChange


def _declare(parser: Parser) -> None:
    parser.batch()
    add_where(parser)
    parser.switch("--json", "Print one JSON document.")


def _declare_diff(parser: Parser) -> None:
    _declare(parser)
    parser.switch("--stat", "Count each file's changed lines, and leave out the patches.")


def _declare_apply(parser: Parser) -> None:
    _declare(parser)
    parser.switch("--dry-run", "Say what would be applied and what left; change nothing.")
    parser.switch("--commit", "Make a commit for each task. No hook runs.")


def _facts(change: TaskChange) -> dict[str, object]:
    result = change.result
    return {"index": result.position, "name": result.name, "input": change.about, "status": result.status}


def _line(change: TaskChange, verb: str, state: str, **facts: object) -> str:
    known = (f"{key}={value}" for key, value in {"input": change.about, **facts}.items() if value)
    return terminal.flat(f"{change.result.name}/{verb}: {', '.join((state, *known))}")


def _print_diff(change: TaskChange, is_stat: bool) -> None:
    stats, earlier = change.stats(), max(0, len(change.trees) - 2)
    terminal.out(
        _line(
            change,
            "diff",
            change.result.status,
            files=str(len({it.path for it in stats})),
            earlier_runs=earlier,
        )
    )
    if is_stat:
        rows = ((f"  {path}", "binary" if new is None else f"+{new} -{old}") for path, new, old in stats)
        terminal.stream(f"{line}\n" for line in terminal.table(rows))
    elif os.isatty(1):  # spelt out, as an escape that is only stripped could hide a change from its reader
        terminal.write(codec.visible(change.patch().decode(errors="replace")))
    else:
        terminal.write_raw(1, change.patch(), is_stdout=True)


def _diff(arguments: Namespace) -> int:
    from batchcode.api.patches import changes_of, collisions_of

    with opened_home() as home:
        changes, warnings = changes_of(StoredBatch.find(home, arguments.ref), arguments.where)
        problems, tasks, collisions = list(warnings), [], collisions_of(changes)
        for change in changes:
            try:
                if arguments.json:
                    patch = {} if arguments.stat else {"patch": change.patch().decode(errors="replace")}
                    tasks.append(
                        {**_facts(change), "files": [it._asdict() for it in change.stats()], **patch}
                    )
                else:
                    _print_diff(change, arguments.stat)
            except Failure as failure:
                problems.append(warning("PATCH_NOT_SHOWN", failure.message, session=change.result.name))
    if arguments.json:
        terminal.out(codec.compact({"tasks": tasks, "collisions": [each._asdict() for each in collisions]}))
    for path, names, conflicts in () if arguments.json else collisions:
        fate = f"{', '.join(conflicts)} would conflict" if conflicts else "they merge"
        terminal.out(terminal.flat(f"[collision {path}: changed by {', '.join(names)}; {fate}]"))
    terminal.report(problems)
    return 0


def _as_json(done: Application) -> dict[str, object]:
    return {**_facts(done.change), **{key: getattr(done, key) for key in done._fields[1:]}}


def _apply(arguments: Namespace) -> int:
    from batchcode.api.patches import APPLIED, LEFT, apply_changes, changes_of

    applications = []
    with opened_home() as home:
        changes, warnings = changes_of(StoredBatch.find(home, arguments.ref), arguments.where)
        for done in apply_changes(home, changes, arguments.commit, arguments.dry_run):
            applications.append(done)
            state = (
                "would apply" if arguments.dry_run and done.state == APPLIED else done.state.replace("_", " ")
            )
            if not arguments.json:  # at once, so that an interruption leaves a true account
                facts = {
                    "files": len(done.files),
                    "commit": done.commit and done.commit[:12],
                    "reason": done.reason,
                }
                terminal.out(_line(done.change, "apply", state, **facts))
    counts, problems = Counter(each.state for each in applications), list(warnings)
    if counts[LEFT]:
        problems.append(
            Failure("PATCH_LEFT", f"{counts[LEFT]} of {len(changes)} tasks are not applied.").diagnostic()
        )
    if arguments.json:
        document = {
            "tasks": list(map(_as_json, applications)),
            "counts": counts,
            "dry_run": arguments.dry_run,
        }
        terminal.out(codec.compact({**document, "exit": int(bool(counts[LEFT]))}))
    else:
        totals = "".join(f", {state}={count}" for state, count in sorted(counts.items()))
        terminal.out(f"[{'dry run of ' * arguments.dry_run}apply, tasks={len(changes)}{totals}]")
    terminal.report(problems)
    return int(bool(counts[LEFT]))


DIFF = Command(
    "Show what each task changed in its worktree, and which changes collide.",
    "batchcode batch diff last --stat",
    _declare_diff,
    _diff,
)
_SUMMARY = """Apply the changes of completed tasks to the repository that they were copied from.
Each is applied whole or not at all, and your uncommitted work is kept. It is safe to repeat."""
APPLY = Command(_SUMMARY, "batchcode batch apply last --dry-run", _declare_apply, _apply)
