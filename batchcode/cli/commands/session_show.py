"""Declares and runs `batchcode session show`, which prints a conversation for a person to read."""

from argparse import Namespace
from collections.abc import Iterator

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.parser import Command, Parser
from batchcode.context.attachments import Reference, references_of
from batchcode.context.compile import Call
from batchcode.context.history import CALL, REASONING, RESULT, ROLES, Event, History, Turn
from batchcode.failure import Failure
from batchcode.store.lifecycle import opened_home, opened_store
from batchcode.store.whole_history import with_attachments

_FOLD_CHARS = 200


def _declare(parser: Parser) -> None:
    parser.session()
    parser.switch("--full", "Unfold reasoning, notes, and long calls and results.")


def _text(value: object) -> str:
    return value if isinstance(value, str) else codec.compact(value)


def _folded(text: str, full: bool) -> str:
    if full or len(text) <= _FOLD_CHARS:
        return text
    return f"{codec.one_line(text, _FOLD_CHARS)} [{len(text)} chars]"


def _call(event: Event, full: bool) -> str:
    try:
        call = Call.of(event)
        arguments = codec.parse(call.arguments)
    except (Failure, ValueError):
        return f"call {_folded(_text(event.value), full)}"
    if call.name == "submit_answer" and isinstance(arguments, dict) and list(arguments) == ["answer"]:
        return f"submit_answer: {_text(arguments['answer'])}"
    return f"{call.name} {_folded(codec.compact(arguments), full)}"


def _event(event: Event, full: bool) -> str:
    if event.kind == REASONING:
        thought = event.value or ""
        return f"[reasoning] {thought}" if full else f"[reasoning, {len(_text(thought))} chars]"
    if event.kind == CALL:
        return f"→ {_call(event, full)}" if event.value else "[no calls]"
    if event.kind == RESULT and isinstance(event.value, dict):
        labels = (f" {_label(each)}" for each in references_of(event))
        return f"← {_folded(_text(event.value.get('content')), full)}{''.join(labels)}"
    text = _text(event.value)
    for each in reversed(references_of(event)):
        text = text[: each["at"]] + _label(each) + text[each["at"] :]
    return text


def _label(reference: Reference) -> str:
    pixels = f"{reference['width']}x{reference.get('height')}" if "width" in reference else ""
    page = f"page {reference['page']}" if "page" in reference else ""
    facts = (
        reference.get("type"),
        pixels,
        page,
        f"{reference.get('size')} bytes",
        str(reference.get("sha256"))[:12],
    )
    return f"[{', '.join(map(str, filter(None, facts)))}]"


def _note(note: object, full: bool) -> str:
    if not isinstance(note, dict) or full:
        return f"[background] {_text(note)}"
    return f"[background {note.get('id')}] {codec.one_line(_text(note.get('request')), 60)}"


def _turn(turn: Turn, width: int, full: bool) -> Iterator[str]:
    msg, events = turn
    about = f"{ROLES.get(events[0].kind, 'unknown')}  {events[0].timestamp}" if events else "empty"
    yield ""
    yield f"msg {msg.id}  {about}{'' if msg.complete else '  (cut off, not sent)'}"
    notes = msg.extra.get("memory")
    for note in notes if isinstance(notes, list) else ():
        yield f"  {'note':<{width + 4}} │ {_note(note, full)}"
    for event in events:
        margin = f"  evt {event.id:<{width}} │"
        for line in _event(event, full).split("\n"):
            yield f"{margin} {line}".rstrip()
            margin = f"{'│':>{len(margin)}}"


def _of_session(ref: str) -> tuple[str, History]:
    with opened_store(lenient=True) as store:
        session = store.look(store.index.require(ref))
        info, history = session.stored()
        history = with_attachments(store.home, history)
        status = "interrupted" if info.status == "running" and not session.is_busy() else info.status
    return f"{session.ref.name}/status: {status}, sessionid={info.id}", history


def _of_row(ref: str) -> tuple[str, History]:
    from batchcode.api.row_sessions import RowFinder

    with opened_home() as home:
        result, history, *_ = RowFinder(home).find(ref)
        history = with_attachments(home, history)
    terminal.hold(problem._replace(level="warning") for problem in result.problems())
    return f"{result.name}/status: {result.status}", history


def _show(arguments: Namespace) -> None:
    heading, history = (_of_row if "/" in arguments.session else _of_session)(arguments.session)
    width = len(str(history.evt_high))
    terminal.out(heading, *(line for turn in history.turns() for line in _turn(turn, width, arguments.full)))


_SUMMARY = "Print a conversation with its evt and msg IDs. BATCH/N is row N of a map, from 0."
SHOW = Command(_SUMMARY, "batchcode session show pilot", _declare, _show)
