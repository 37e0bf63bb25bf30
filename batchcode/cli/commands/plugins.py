"""Declares and runs `batchcode plugins`."""

from argparse import Namespace

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.parser import Command, Parser
from batchcode.failure import REFUSED, Diagnostic
from batchcode.maintenance.plugins import examined
from batchcode.plugins.catalog import KINDS, Plugin
from batchcode.store.lifecycle import opened_home


def _declare(parser: Parser) -> None:
    parser.add_argument(
        "name", nargs="?", metavar="NAME", help="Only this plugin, whose code is then loaded."
    )
    parser.switch("--json", "Print a JSON array.")


def _as_json(plugin: Plugin) -> dict[str, object]:
    origin = "installed" if plugin.package else "home"
    parts = {kind: list(plugin.parts.get(kind, ())) for kind in KINDS}
    about = {
        "name": plugin.name,
        "version": plugin.version or None,
        "origin": origin,
        "folder": plugin.folder,
    }
    return {**about, **parts, "problem": plugin.problem or None}


def _row(plugin: Plugin) -> list[str | None]:
    parts = (",".join(plugin.parts.get(kind, ())) or None for kind in KINDS)
    return [
        plugin.name,
        plugin.version or None,
        "broken" if plugin.problem else "ok",
        *parts,
        plugin.folder or None,
    ]


def _plugins(arguments: Namespace) -> int:
    with opened_home() as home:
        plugins = examined(home, arguments.name)
    heading = ["NAME", "VERSION", "STATE", "TOOLS", "SANDBOXES", "MEMORY", "CHANNELS", "FOLDER"]
    if arguments.json:
        terminal.out(codec.compact(list(map(_as_json, plugins))))
    elif plugins:
        terminal.out(*terminal.table([heading, *map(_row, plugins)]))
    else:
        terminal.out(f"[no plugins in {home.path('plugins')}, and none installed]")
    level, broken = "critical" if arguments.name else "warning", [each for each in plugins if each.problem]
    terminal.report(Diagnostic(level, "PLUGIN_BROKEN", f"{each.name}: {each.problem}") for each in broken)
    return REFUSED if arguments.name and broken else 0


_SUMMARY = """List the plugins, which add tools, sandboxes, memory backends and channels, and say why any is broken.
No plugin's code runs unless you name it."""
COMMANDS = {"plugins": Command(_SUMMARY, "batchcode plugins --json", _declare, _plugins)}
