"""The figures as Markdown."""

import math
import os
import platform
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmark.rig import FLOOR, PEERS, Rig
from benchmark.rows import Row


def table(header: tuple[str, ...], lines: Iterable[tuple[str, ...]]) -> str:
    head, *body = ("| " + " | ".join(cells) + " |" for cells in (header, *lines))
    return "\n".join([head, "|---" * len(header) + "|", *body])


def verdicts(row: Row) -> Iterator[tuple[str, ...]]:
    for position, (what, figure, most, unit) in enumerate(row.targets):
        shown = f"{figure:.{2 if unit == '×' else int(figure < 10)}f} {unit}"
        verdict = "met" if figure <= most else "**missed**"
        yield "" if position else row.work, f"{what} ≤ {most:g} {unit}", shown, verdict


def details(row: Row) -> Iterator[tuple[str, ...]]:
    floor = next((each for each in row.figures if each.name == FLOOR), None)
    for position, (name, wall, cpu, mib, written) in enumerate(row.figures):
        ratio = f"{wall / floor.wall:.2f}" if floor else ""
        cells = f"{wall:.3f}", ratio, f"{cpu:.3f}", f"{mib:.0f}", f"{written / 1024:,.0f}"
        yield "" if position else row.work, name, *(("failed", "", "", "", "") if math.isnan(wall) else cells)


def machine(scratch: Path) -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    kinds = {point: kind for _, point, kind, *_ in mounts if scratch.is_relative_to(point)}
    return (
        f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()}), {gib:.1f} GiB, "
        f"{kinds[max(kinds, key=len)]}, Linux {platform.release().split('-')[0]}, "
        f"{platform.python_implementation()} {platform.python_version()}."
    )


def markdown(rig: Rig, rows: list[Row]) -> str:
    notes = [
        machine(rig.scratch),
        f"Medians of {rig.runs} interleaved runs; of {3 * rig.runs} for brief work.",
    ]
    if rig.peers:
        notes.append("Peers: " + ", ".join(f"{name} {PEERS[name]}" for name in rig.peers) + ".")
    if rig.scale != 1:
        notes.append(f"**At scale {rig.scale:g}: the targets are meant for scale 1.**")
    measured = ("Work", "Runner", "Wall, s", "× floor", "CPU, s", "Peak, MiB", "Written, KiB")
    parts = (
        table(("Work", "Target", "Figure", "Result"), (line for row in rows for line in verdicts(row))),
        table(measured, (line for row in rows for line in details(row))),
        "\n".join(notes),
    )
    return "\n\n".join(parts)
