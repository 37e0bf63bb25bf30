"""Declares and runs `batchcode memory`, which acts on the notes that runs have left."""

from argparse import Namespace
from collections.abc import Iterable

from batchcode import codec
from batchcode.api.notes import search_notes
from batchcode.cli import terminal
from batchcode.cli.parser import Command, Group, Parser
from batchcode.failure import Diagnostic, Failure, did_you_mean, warning
from batchcode.home import Home
from batchcode.memory.note import Note
from batchcode.memory.scope import Scope, all_scopes, note_in
from batchcode.settings.merge import Resolver
from batchcode.settings.table import Settings
from batchcode.store.lifecycle import opened_home

_CELL_CHARS = 60


def _declare_list(parser: Parser) -> None:
    parser.add_argument("scope", nargs="?", metavar="SCOPE", help="Without it, the scopes and their sizes.")
    parser.switch("--json", "Print an array, with each note in full.")


def _declare_search(parser: Parser) -> None:
    parser.add_argument("scope", metavar="SCOPE", help="The scope.")
    parser.add_argument("query", metavar="QUERY", help="What a task would ask.")
    parser.flag("--limit", "The most notes to print (10).", type=int, default=10, metavar="N")
    ranking = "Rank by meaning; by default as the default profile does."
    parser.flag("--embedding-modelconf", ranking, metavar="NAME")
    parser.switch("--json", "Print an array, with each note in full and its score.")


def _declare_del(parser: Parser) -> None:
    parser.add_argument("scope", metavar="SCOPE", help="The scope.")
    parser.add_argument("ids", nargs="*", default=[], metavar="[ID…]", help="Without any, all of its notes.")


def _print(notes: Iterable[Note]) -> None:
    rows = [
        (note.id, note.time, note.sessionid, *(codec.one_line(text, _CELL_CHARS) for text in note[-2:]))
        for note in notes
    ]
    heading = ("ID", "TIME", "SESSION", "REQUEST", "ANSWER")
    terminal.out(*terminal.table([heading, *rows]) if rows else ["[no notes]"])


def _sizes(home: Home) -> dict[str, int]:
    sizes = {scope.name: sum(map(bool, scope.log.lines())) for scope in all_scopes(home)}
    return {name: size for name, size in sizes.items() if size}


def _mistyped(home: Home, name: str) -> list[Diagnostic]:
    known = [scope.name for scope in all_scopes(home)]
    text = f"No run has left a note in {name}. {did_you_mean(name, known)}".rstrip()
    return [] if name in known else [warning("UNKNOWN_SCOPE", text)]


def _list_scopes(as_json: bool) -> None:
    with opened_home() as home:
        sizes = _sizes(home)
    if as_json:
        terminal.out(codec.compact([{"scope": name, "notes": size} for name, size in sizes.items()]))
    else:
        terminal.out(*terminal.table([("SCOPE", "NOTES"), *sizes.items()]) if sizes else ["[no notes]"])


def _list(arguments: Namespace) -> None:
    if arguments.scope is None:
        return _list_scopes(arguments.json)
    with opened_home() as home:
        scope = Scope(home, arguments.scope)
        read = {number: note_in(line) for number, line in enumerate(scope.log.lines(), 1) if line}
        problems = _mistyped(home, scope.name)
    if damaged := [str(number) for number, note in read.items() if note is None]:
        text = f"These lines of {scope.path} are no notes, and are never found: {', '.join(damaged[:10])}."
        problems.append(warning("MEMORY_DAMAGED", f"{text} Mend or empty them."))
    if arguments.json:
        terminal.out(codec.compact([note._asdict() for note in read.values() if note]))
    else:
        _print(filter(None, read.values()))
    return terminal.report(problems)


def _settings(home: Home, arguments: Namespace) -> Settings:
    conf: dict[str, object] = {"memory": arguments.scope, "memory_backend": Settings.memory_backend.default}
    if profile := arguments.embedding_modelconf:
        conf["embedding_modelconf"] = None if profile == "null" else profile.removesuffix(".txt")
    return Resolver(home).merge(conf)


def _search(arguments: Namespace) -> None:
    if not 1 <= arguments.limit <= 1000:
        raise Failure("INVALID_ARGUMENT", "--limit is out of range.", "Give a number from 1 to 1000.")
    with opened_home() as home:
        problems = _mistyped(home, Scope(home, arguments.scope).name)
        found, warnings = search_notes(home, _settings(home, arguments), arguments.query, arguments.limit)
    if arguments.json:
        terminal.out(codec.compact([{**note._asdict(), "score": round(score, 6)} for note, score in found]))
    else:
        _print(note for note, _ in found)
    terminal.report([*problems, *warnings])


def _delete(arguments: Namespace) -> None:
    with opened_home() as home:
        scope = Scope(home, arguments.scope)
        if not (problems := _mistyped(home, scope.name)):
            scope.remove(lambda _: False)  # finishes a killed deletion, whose ID is unknown by now
        lines = {note.id: line for line in scope.log.lines() if (note := note_in(line))}
        if unknown := [key for key in arguments.ids if key not in lines]:
            hint = f"Nothing is deleted. `batchcode memory list {scope.name}` prints the IDs."
            raise Failure("NOT_FOUND", f"The scope {scope.name} has no note {unknown[0][:60]}.", hint)
        chosen = {lines[key] for key in arguments.ids}
        count = 0 if problems else scope.remove(lambda line: not chosen or line in chosen)
    terminal.out(f"memory/{scope.name}: deleted, notes={count}")
    terminal.report(problems)


_SEARCH = "batchcode memory search ops 'Which port does staging use?' --json"
_DEL = "batchcode memory del ops n_3f9c2a71b0de"
_MEMBERS = {
    "list": Command("List the scopes, or one's notes.", "batchcode memory list ops", _declare_list, _list),
    "search": Command("Print the relevant notes, best first.", _SEARCH, _declare_search, _search),
    "del": Command("Delete some or all of a scope's notes. Sessions stay.", _DEL, _declare_del, _delete),
}
_SUMMARY = "List, search and delete the notes that runs with --memory=SCOPE have left."
COMMANDS = {"memory": Group(_SUMMARY, _SEARCH, _MEMBERS)}
