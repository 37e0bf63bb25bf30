"""Declares the `batchcode session` group, and runs its commands that change whole sessions."""

import re
import time
from argparse import Namespace

from batchcode.api import sessions
from batchcode.cli import terminal
from batchcode.cli.commands import edits, session_get, session_list, session_show, steering
from batchcode.cli.parser import Command, Group, Parser, no_flags
from batchcode.cli.setting_flags import add_settings, change_of, heredoc
from batchcode.failure import Failure
from batchcode.settings.profiles import Change, refuse_batch_only
from batchcode.settings.table import Settings
from batchcode.store import manage
from batchcode.store.index import check_name
from batchcode.store.lifecycle import opened_home, opened_store

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def _declare_settings(parser: Parser) -> None:
    parser.switch("--heredoc", "Read settings from standard input, as a JSON object.")
    add_settings(parser, ("modelconf", "workdir", "temperature"))


def _change(arguments: Namespace) -> Change:
    flags = change_of(arguments)
    change = heredoc(Settings).then(flags) if arguments.heredoc else flags
    refuse_batch_only(change.values)
    return change


def _declare_add(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME", help="The new session's name.")
    _declare_settings(parser)


def _add(arguments: Namespace) -> None:
    name, conf = check_name(arguments.name), _change(arguments).apply({})
    with opened_store() as store:
        ref = store.create(name, conf)
    terminal.out(f"{ref.name}/status: created, sessionid={ref.id}")


def _declare_set(parser: Parser) -> None:
    parser.session()
    _declare_settings(parser)


def _set(arguments: Namespace) -> None:
    change = _change(arguments)
    if not change.values and not change.unset and not arguments.heredoc:
        hint = "Give a setting, such as --temperature=0.6."
        raise Failure("INVALID_ARGUMENT", "There is nothing to set.", hint)
    with opened_store() as store:
        ref = store.index.require(arguments.session)
        manage.configure(store, ref, change)
    fields = ",".join(sorted((*change.values, *change.unset)))
    terminal.out(f"{ref.name}/conf: saved, sessionid={ref.id}, fields={fields}")


def _declare_rename(parser: Parser) -> None:
    parser.session()
    parser.add_argument("name", metavar="NAME", help="The new name.")


def _rename(arguments: Namespace) -> None:
    name = check_name(arguments.name)
    with opened_store() as store:
        ref = store.rename(store.index.require(arguments.session), name)
    terminal.out(f"{ref.name}/status: renamed, sessionid={ref.id}")


def _declare_part(parser: Parser) -> None:
    parts = ("ctx", "conf", "all")
    parser.add_argument("part", choices=parts, metavar="|".join(parts), help="History, settings or both.")


def _declare_fork(parser: Parser) -> None:
    _declare_part(parser)
    _declare_rename(parser)


def _fork(arguments: Namespace) -> None:
    name = check_name(arguments.name)
    with opened_store() as store:
        source = store.index.require(arguments.session)
        ref = manage.fork(store, source, name, arguments.part)
    terminal.out(f"{ref.name}/status: forked, sessionid={ref.id}, parent_id={source.id}")


def _declare_delete(parser: Parser) -> None:
    _declare_part(parser)
    parser.session()


def _delete(arguments: Namespace) -> None:
    with opened_home() as home:
        ref, problems = sessions.delete(home, arguments.session, arguments.part)
    terminal.report(problems)
    if ref is None:
        return terminal.out(terminal.flat(f"{arguments.session}/status: not_found"))
    locks = " session locks removed," if arguments.part == "all" else ""
    return terminal.out(f"{ref.name}/del: {arguments.part}, sessionid={ref.id},{locks} artifacts retained")


def _declare_prune(parser: Parser) -> None:
    age = "Time since the last activity: 45m, 12h, 30d or 2w."
    parser.flag("--older-than", age, required=True, metavar="AGE")
    parser.switch("--dry-run", "Only list what would be deleted.")


def _prune(arguments: Namespace) -> None:
    age = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smhdw])", arguments.older_than.strip())
    if not age:
        hint = "Give a number and one of s, m, h, d, w: 30d."
        raise Failure("INVALID_ARGUMENT", "--older-than is not an age.", hint)
    cutoff = max(0.0, time.time() - float(age[1]) * _SECONDS[age[2]])
    with opened_home() as home:
        idle, records, problems = sessions.prune(home, cutoff, arguments.dry_run)
    verb = "would be deleted" if arguments.dry_run else "deleted"
    terminal.out(*(f"{ref.name}/prune: {verb}, sessionid={ref.id}" for ref in idle))
    counts = f"{len(idle)} sessions and {len(records)} unnamed batch records"
    terminal.out(f"[prune: {counts} {verb}, artifacts retained]")
    terminal.report(problems)


def _compact(arguments: Namespace) -> int:

    with opened_home() as home:
        result = sessions.compact(home, arguments.session)
    if not result.error:
        terminal.out(f"{result.name}/compact: {result.answer}, sessionid={result.sessionid}")
    terminal.report(problem for problem in result.problems() if problem.code != "SEARCH_UNAVAILABLE")
    return result.exit_status


def _reindex(_: Namespace) -> None:
    with opened_home() as home:
        index, copy = manage.reindex(home)
    kept = f", the old one is kept as {copy}" if copy else ""
    terminal.out(f"session/index: rebuilt, sessions={len(index.names)}{kept}")


_SET = "batchcode session set conf pilot --temperature=0.6 --unset=top_p"
_MEMBERS: dict[str, Command | Group] = {
    "list": session_list.LIST,
    "show": session_show.SHOW,
    "get": session_get.GET,
    "export": session_get.EXPORT,
    "follow": steering.FOLLOW,
    "send": steering.SEND,
    "cancel": steering.CANCEL,
    "add": Command(
        "Make an empty session.", "batchcode session add pilot --temperature=0.6", _declare_add, _add
    ),
    "set": Group(
        "Change a session's settings.",
        _SET,
        {"conf": Command("Set or unset overrides.", _SET, _declare_set, _set)},
    ),
    "rename": Command(
        "Rename a session; its ID stays.", "batchcode session rename pilot draft", _declare_rename, _rename
    ),
    "fork": Command(
        "Copy a session into a new one.", "batchcode session fork all pilot branch", _declare_fork, _fork
    ),
    "evt": edits.EVT,
    "msg": edits.MSG,
    "compact": Command(
        "Summarise a session's history now; ctx.json keeps it all.",
        "batchcode session compact pilot",
        Parser.session,
        _compact,
    ),
    "del": Command(
        "Clear a session's history or settings, or delete it. Artifacts stay.",
        "batchcode session del all branch",
        _declare_delete,
        _delete,
    ),
    "prune": Command(
        "Delete long idle sessions and old unnamed batch records. Artifacts stay.",
        "batchcode session prune --older-than=30d --dry-run",
        _declare_prune,
        _prune,
    ),
    "reindex": Command(
        "Rebuild a damaged or missing index of names.", "batchcode session reindex", no_flags, _reindex
    ),
}
_SUMMARY = "List, read, steer, fork, edit and delete sessions."
COMMANDS = {"session": Group(_SUMMARY, "batchcode session show pilot", _MEMBERS)}
