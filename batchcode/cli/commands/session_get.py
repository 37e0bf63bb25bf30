"""Declares and runs `batchcode session get` and `export`, which also read a session while it runs."""

from __future__ import annotations

import os
from argparse import Namespace
from itertools import groupby
from typing import TYPE_CHECKING

from batchcode import codec, files
from batchcode.api.sessions import next_request
from batchcode.cli import terminal
from batchcode.cli.parser import Command, Group, Parser
from batchcode.cli.setting_flags import add_filters, given
from batchcode.context.query import Query, select
from batchcode.failure import Failure, as_failure, warning
from batchcode.settings.merge import Resolver
from batchcode.settings.profiles import without_retired
from batchcode.settings.table import Settings
from batchcode.store.lifecycle import opened_home, opened_store
from batchcode.store.whole_history import ctx_with_attachments

if TYPE_CHECKING:
    from batchcode.tasks.preview import Explanation

_DISPLAY_CHARS = 24000
_BOUNDS = {"id": "Only this {}.", "start": "From this {} ID on.", "end": "Up to this {} ID."}


def _info(arguments: Namespace) -> None:
    with opened_store(lenient=True) as store:
        session = store.look(store.index.require(arguments.session))
        info = session.info()
    terminal.out(codec.indented({"name": session.ref.name, **info.to_json()}))


def _declare_conf(parser: Parser) -> None:
    parser.session()
    add_filters(parser)


def _conf(arguments: Namespace) -> None:
    with opened_store(lenient=True) as store:
        stored = store.look(store.index.require(arguments.session)).conf()
    (conf, problems), resolver = without_retired(stored, "the session"), Resolver(store.home)
    Settings.validate(conf)
    try:
        values = resolver.merge(conf).masked()
        sources = {name: resolver.source_of(name, conf) for name in Settings.fields}
        problems += resolver.profile_of(conf)[1].warnings
    except (Failure, OSError) as error:
        values = {name: Settings.fields[name].show(value) for name, value in conf.items()}
        sources = {name: "session" if name in conf else "modelconf/default" for name in Settings.fields}
        problems += (warning("BASE_UNAVAILABLE", f"Only overrides are shown. {as_failure(error).message}"),)
    names = given(arguments) or values
    shown = {name: {"value": values.get(name), "source": sources[name]} for name in names}
    terminal.out(codec.indented(shown))
    terminal.report(problems)


def _declare_ctx(parser: Parser) -> None:
    parser.session()
    for unit in ("evt", "msg"):
        for bound, text in _BOUNDS.items():
            parser.flag(f"--{unit}_{bound}", text.format(unit), type=int, metavar="N")


def _query(arguments: Namespace) -> Query | None:
    queries = []
    for unit in ("evt", "msg"):
        only, start, end = (getattr(arguments, f"{unit}_{bound}") for bound in _BOUNDS)
        if only is not None:
            queries.append(Query(unit, only, only))
        if start is not None or end is not None:
            queries.append(Query(unit, 1 if start is None else start, float("inf") if end is None else end))
    if len(queries) > 1:
        cause = "The query mixes evts with msgs, or an ID with a range."
        raise Failure("QUERY_CONFLICT", cause, "Choose one.")
    if queries and not 1 <= queries[0].first <= queries[0].last:
        cause = "An ID is below 1, or the range is reversed."
        raise Failure("INVALID_RANGE", cause, "Give the lower ID first.")
    return queries[0] if queries else None


def _ctx(arguments: Namespace) -> None:
    query = _query(arguments)
    with opened_store(lenient=True) as store:
        session = store.look(store.index.require(arguments.session))
        data = ctx_with_attachments(store.home, session.ctx_bytes())
    try:
        text = "\n".join(select(data, query)) + "\n" if query else data.decode(errors="replace")
    except Failure as failure:
        if failure.code == "NOT_FOUND":
            raise
        raise failure.within(f"{session.folder.path}/ctx.json") from None
    if len(text) > _DISPLAY_CHARS:
        hint = "Narrow it with --evt_start and --evt_end, or use `batchcode session export ctx` or `session show`."
        cause = f"That is {len(text)} characters; the limit is {_DISPLAY_CHARS}."
        raise Failure("DISPLAY_LIMIT", cause, hint)
    if query or os.isatty(1):
        terminal.out(text.removesuffix("\n"))
    else:
        terminal.write_raw(1, data, is_stdout=True)  # the file itself, even if cut short or not UTF-8


def _declare_request(parser: Parser) -> None:
    parser.session()
    parser.flag("--content", "Add this text as the next input.", metavar="TEXT")
    parser.switch("--explain", "Show the budget by part and what is hidden, instead of the body.")


def _spans(ids: list[int]) -> str:
    consecutive = groupby(enumerate(ids), lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in run] for _, run in consecutive)
    return codec.shorten(", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs), 300)


def _explained(about: Explanation) -> list[str]:
    budget = about.budget
    share = f" of a budget of {budget} ({about.tokens / budget:.0%})" if budget else ", no budget"
    hidden = [f"hidden, {how}: {len(ids)} evts ({_spans(ids)})" for how, ids in about.hidden.items() if ids]
    parts = terminal.table((f"  {name}", tokens) for name, tokens in about.parts.items())
    return [f"about {about.tokens} tokens{share}", *parts, *(hidden or ["hidden: nothing"])]


def _request(arguments: Namespace) -> None:
    with opened_home() as home:
        shown = next_request(home, arguments.session, arguments.content)
    terminal.out(*_explained(shown.explanation) if arguments.explain else [shown.body.decode()])
    terminal.report(shown.warnings)


def _declare_export(parser: Parser) -> None:
    parser.session()
    parser.add_argument("path", metavar="FILE", help="Where to write it.")
    parser.switch("--overwrite", "Replace the file if it exists.")


def _export(arguments: Namespace) -> None:
    with opened_store(lenient=True) as store:
        session = store.look(store.index.require(arguments.session))
        data = ctx_with_attachments(store.home, session.ctx_bytes(), with_media=True)
    path = os.path.abspath(os.path.expanduser(arguments.path))
    if arguments.path.endswith("/") or os.path.isdir(path):
        raise Failure("LOCAL_OPERATION_FAILED", f"{path} names a folder.", "Give the path of a file.")
    if os.path.lexists(path) and not arguments.overwrite:
        hint = "Choose another path, or pass --overwrite."
        raise Failure("LOCAL_OPERATION_FAILED", f"{path} exists.", hint)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    files.publish(path, data, arguments.overwrite)
    terminal.out(f"{session.ref.name}/export: {path}, bytes={len(data)}")


_CTX = "batchcode session get ctx pilot --msg_start=2 --msg_end=5"
_GET = "batchcode session get"
_CONF, _REQUEST = f"{_GET} conf pilot --temperature", f"{_GET} request pilot"
_VIEWS = {
    "info": Command("Its ID, parent, times and status.", f"{_GET} info pilot", Parser.session, _info),
    "conf": Command("Its settings and where each comes from.", _CONF, _declare_conf, _conf),
    "ctx": Command("Its history as stored, whole or by ID.", _CTX, _declare_ctx, _ctx),
    "request": Command("The JSON body of its next model call.", _REQUEST, _declare_request, _request),
}
GET = Group("Print a session's stored data or next request.", _CTX, _VIEWS)
_EXPORT = "Write a session's history to a file.", "batchcode session export ctx pilot pilot.ctx.json"
EXPORT = Group(*_EXPORT, {"ctx": Command(*_EXPORT, _declare_export, _export)})
