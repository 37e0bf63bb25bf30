"""Declares and runs `batchcode session list`."""

from argparse import Namespace
from collections.abc import Iterator
from operator import attrgetter

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.parser import Command, Parser
from batchcode.failure import Diagnostic
from batchcode.store.index import SessionRef
from batchcode.store.lifecycle import opened_store
from batchcode.store.survey import Overview, active_ids, overview

_DEEPEST = 40  # levels of indentation


def _declare(parser: Parser) -> None:
    parser.switch("--long", "Add status, last activity, turns, tokens and parent.")
    parser.switch("--tree", "Show which session was forked from which.")
    parser.switch("--json", "Print a JSON array with all that --long shows.")
    parser.switch("--all", "Include the unnamed sessions of --rows and --each.")
    parser.flag("--batch", "Only this batch's sessions, unnamed ones too.", metavar="BATCH")


def _lineage(sessions: list[Overview]) -> Iterator[Overview]:
    """Puts each session after its parent, with its name indented."""
    children: dict[str | None, list[Overview]] = {}
    listed = {session.sessionid for session in sessions}
    for session in sessions:
        children.setdefault(session.parent_id if session.parent_id in listed else None, []).append(session)
    while children:  # more than once only if edited files make parents go round in a circle
        todo = [(root, 0) for root in children.pop(None if None in children else next(iter(children)))[::-1]]
        while todo:
            session, depth = todo.pop()
            branch = "   " * min(depth - 1, _DEEPEST) + "└─ " if depth else ""
            yield session._replace(name=branch + session.name)
            todo += ((child, depth + 1) for child in children.pop(session.sessionid, [])[::-1])


def _detailed(sessions: list[Overview], arguments: Namespace) -> list[str]:
    if arguments.json:
        return [codec.indented([session._asdict() for session in sessions])]
    ordered = list(_lineage(sessions)) if arguments.tree else sessions
    if not arguments.long:
        return [f"{session.name}\t{session.sessionid}" for session in ordered]
    columns = attrgetter("name", "status", "last_activity", "turns", "tokens")
    rows = ((*columns(each), each.parent or each.parent_id, each.sessionid) for each in ordered)
    return terminal.table([("NAME", "STATUS", "LAST ACTIVITY", "TURNS", "TOKENS", "PARENT", "ID"), *rows])


def _list(arguments: Namespace) -> None:
    problems: list[Diagnostic] = []
    with opened_store(lenient=True) as store:
        ids, active = store.index.names, active_ids(store)
        hidden = set() if arguments.all else store.index.unlisted
        if arguments.batch is not None:
            from batchcode.api.batches import StoredBatch

            members = StoredBatch.find(store.home, arguments.batch).sessions()
            hidden = {name for name, key in ids.items() if key not in members}
        shown = {name: key for name, key in ids.items() if name not in hidden} if hidden else ids
        if arguments.long or arguments.tree or arguments.json:
            refs = map(SessionRef._make, sorted(shown.items()))
            lines = _detailed([overview(store, ref, ref.id in active, problems) for ref in refs], arguments)
        else:
            rows = sorted(map("\t".join, shown.items()))  # a tab sorts before any character of a name
            running = [row for row in rows if row.partition("\t")[2] in active] if active else []
            idle = [row for row in rows if row.partition("\t")[2] not in active] if active else rows
            lines = ["Active sessions:", *running, "Inactive sessions:", *idle]
    terminal.out(*lines)
    terminal.report(problems)


LIST = Command("List the sessions.", "batchcode session list --long --tree", _declare, _list)
