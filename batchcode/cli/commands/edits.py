"""Declares and runs `batchcode session evt` and `msg`, which edit the user's side of a history."""

from argparse import Namespace
from collections.abc import Callable

from batchcode import codec
from batchcode.api import sessions
from batchcode.cli import terminal
from batchcode.cli.parser import Command, Group, Parser
from batchcode.cli.run_flags import add_run_flags, options_of, session_change
from batchcode.cli.setting_flags import given
from batchcode.context import edits
from batchcode.context.edits import Edit, Target
from batchcode.context.history import History
from batchcode.failure import Failure, warning
from batchcode.store.lifecycle import opened_home

_RUN_FLAGS = ("json", "jsonl", "usage", "batch", "detach", "budget_tokens", "budget_cost", "out")


def _apply(arguments: Namespace, verb: str, change: Callable[[History], Edit]) -> None:
    with opened_home() as home:
        ref, before, (after, msg_id, evt_ids) = sessions.edit(home, arguments.session, change)
    deltas = f"msgs_delta={len(after.msgs) - len(before.msgs)}, evts_delta={len(after.events) - len(before.events)}"
    ids = f"msg_id={msg_id}, evt_ids={codec.compact(evt_ids)}"
    terminal.out(f"{ref.name}/{verb}: {ids}, {deltas}, sessionid={ref.id}")
    empty = (msg.id for msg in after.msgs if not msg.evt_ids)
    terminal.report(warning("EMPTY_MSG", "An empty msg is skipped.", msg_id=number) for number in empty)


def _content(arguments: Namespace) -> str:
    if not (arguments.content or "").strip():
        raise Failure("MISSING_CONTENT", "There is no content.", "Give the text: --content='…'.")
    return codec.well_formed(arguments.content)


def _declare_target(parser: Parser, unit: str) -> None:
    parser.session()
    parser.flag(f"--{unit}_id", f"The user {unit}.", type=int, required=True, metavar="N")
    parser.switch("--drop-suffix", "Also discard everything after it.")


def _declare_edit(parser: Parser) -> None:
    _declare_target(parser, "evt")
    parser.flag("--content", "The new text.", metavar="TEXT")
    parser.switch("--rerun", "Then run it; needs --drop-suffix. The flags below go only with this.")
    add_run_flags(parser)


def _edit(arguments: Namespace) -> int | None:
    text, evt_id, drop = _content(arguments), arguments.evt_id, arguments.drop_suffix
    if not arguments.rerun:
        if given(arguments) or arguments.unset or any(getattr(arguments, flag) for flag in _RUN_FLAGS):
            hint = "Add --rerun --drop-suffix, or use `batchcode session set conf`."
            raise Failure("INVALID_ARGUMENT", "Settings and the flags of a run go only with --rerun.", hint)
        _apply(arguments, "evt/edit", lambda old: edits.edit_evt(old, evt_id, text, codec.timestamp(), drop))
        return 0
    if not drop:
        hint = "Pass --drop-suffix to agree; fork first to keep it."
        raise Failure("DROP_SUFFIX_REQUIRED", "A rerun discards all that follows the evt.", hint)
    from batchcode.cli.launch import launch
    from batchcode.tasks.stage import Stage
    from batchcode.tasks.task import Rerun, Task

    task = Task(Rerun(evt_id, content=text), arguments.session, change=session_change(arguments))
    return launch([Stage([task])], options_of(arguments), arguments)


def _delete_evt(arguments: Namespace) -> None:
    _apply(arguments, "evt/del", lambda old: edits.delete_evt(old, arguments.evt_id, arguments.drop_suffix))


def _delete_msg(arguments: Namespace) -> None:
    _apply(arguments, "msg/del", lambda old: edits.delete_msg(old, arguments.msg_id, arguments.drop_suffix))


def _declare_add_evt(parser: Parser) -> None:
    parser.session()
    parser.flag("--after_evt", "Insert after this evt.", type=int, metavar="N")
    parser.flag("--after_msg", "Append to this user msg.", type=int, metavar="N")
    parser.flag("--content", "The text.", metavar="TEXT")


def _add_evt(arguments: Namespace) -> None:
    anchor = Target(arguments.after_evt, arguments.after_msg)
    if anchor.count(None) != 1:
        cause = "An evt needs exactly one anchor."
        raise Failure("INVALID_ARGUMENT", cause, "Give --after_evt or --after_msg.")
    text = _content(arguments)
    _apply(arguments, "evt/add", lambda old: edits.add_evt(old, anchor, text, codec.timestamp()))


def _declare_add_msg(parser: Parser) -> None:
    parser.session()
    after = "Insert after this msg; 0 is the beginning."
    parser.flag("--after_msg", after, type=int, required=True, metavar="N")
    parser.flag("--content", "The text; without it the msg is empty.", metavar="TEXT")


def _add_msg(arguments: Namespace) -> None:
    text = None if arguments.content is None else _content(arguments)
    _apply(arguments, "msg/add", lambda old: edits.add_msg(old, arguments.after_msg, text, codec.timestamp()))


_EDIT = "batchcode session evt edit pilot --evt_id=1 --content='Be brief' --rerun --drop-suffix"
_ADD_EVT = "batchcode session evt add pilot --after_msg=1 --content='Answer in French'"
_DEL_EVT = "batchcode session evt del pilot --evt_id=1"
_ADD_MSG = "batchcode session msg add pilot --after_msg=0 --content='Some background'"
_DEL_MSG = "batchcode session msg del pilot --msg_id=7 --drop-suffix"
_EVT = {
    "edit": Command("Replace a user evt's text.", _EDIT, _declare_edit, _edit),
    "add": Command("Insert a user evt.", _ADD_EVT, _declare_add_evt, _add_evt),
    "del": Command("Delete a user evt.", _DEL_EVT, lambda own: _declare_target(own, "evt"), _delete_evt),
}
_MSG = {
    "add": Command("Insert a user msg.", _ADD_MSG, _declare_add_msg, _add_msg),
    "del": Command("Delete a user msg.", _DEL_MSG, lambda own: _declare_target(own, "msg"), _delete_msg),
}
EVT = Group("Edit, add or delete a piece of a user message.", _EDIT, _EVT)
MSG = Group("Add or delete a user message.", _ADD_MSG, _MSG)
