"""Declares and runs `batchcode ask`."""

import io
import os
from argparse import Namespace

from batchcode import codec
from batchcode.api.attachments import AttachmentReader
from batchcode.api.conversation import warnings_of
from batchcode.cli import terminal
from batchcode.cli.ask_console import AskConsole
from batchcode.cli.commands.answer_flags import add_answer_flags, answer_form
from batchcode.cli.commands.conversation_flags import add_conversation_flags, conversation_of
from batchcode.cli.delivery import Recipients, status_after
from batchcode.cli.parser import Command, Parser
from batchcode.cli.piped_input import PATIENCE_SECONDS, PipedInput
from batchcode.cli.render.results import usage_text
from batchcode.cli.run_flags import add_deliver, attach_encoding_of
from batchcode.documents.text import decode
from batchcode.failure import Diagnostic, Failure, interrupted, warning
from batchcode.settings.merge import Effective
from batchcode.settings.profiles import Change
from batchcode.store.lifecycle import opened_home
from batchcode.tasks.options import Options
from batchcode.tasks.parse import TaskParser
from batchcode.tasks.result import Result
from batchcode.tasks.task import Task

_STDIN = "-"
_EXAMPLE = """batchcode ask 'Why is the sky blue?'
batchcode ask -c 'And at sunset?'
git diff | batchcode ask 'Review this'
batchcode ask --attach=invoice.pdf --extract='vendor,total:number' 'Read this invoice'"""
_SUMMARY = f"""Stream the answer to one question, and nothing else.
The model has no tools until you name some, or a workdir.
Piped input is added to the prompt. After {PATIENCE_SECONDS} silent seconds it goes on without; a - among the words waits."""
_SILENT = (
    f"Standard input was silent for {PATIENCE_SECONDS} seconds, so it is left out. "
    "Add - to wait for it, or </dev/null not to wait."
)


def _declare(parser: Parser) -> None:
    parser.add_argument(
        "words", nargs="*", metavar="PROMPT", help="The question; without it, standard input is."
    )
    parser.flag("--session", "Continue this session.", metavar="SESSION")
    attach = "Add a text file, picture, PDF, docx or xlsx; repeatable."
    parser.flag("--attach", attach, action="append", default=[], metavar="FILE")
    add_answer_flags(parser, "Print one of these", "Print a JSON object with these fields")
    parser.flag("--answer-schema", "Print JSON that fits this JSON Schema.", metavar="FILE|JSON")
    parser.switch("--json", "Print one JSON document at the end, as `task` does.")
    parser.switch("--usage", "Print tokens and cost on standard error.")
    parser.flag("--batch", "Name the call. Repeating the command then resumes it.", metavar="NAME")
    add_deliver(parser)
    add_conversation_flags(parser)


def _task_of(arguments: Namespace, stdin: PipedInput) -> Task:
    encoding, paths = attach_encoding_of(arguments), [path for path in arguments.attach if path != _STDIN]
    reader, text = AttachmentReader(encoding), " ".join(word for word in arguments.words if word != _STDIN)
    parser, schema = TaskParser(Change(), reader.read), None
    if not text.strip():
        text = decode(stdin.data, "Standard input", encoding)
    elif stdin.data.strip():
        parser.attachments[_STDIN] = reader.read_open("stdin", io.BytesIO(stdin.data))
        paths.append(_STDIN)
    if not text.strip():
        hint = "Try: batchcode ask 'Why is the sky blue?'. For a slow pipe, add - to wait for it."
        raise Failure("MISSING_CONTENT", "There is no prompt.", hint)
    if (arguments.labels, arguments.extract, arguments.answer_schema) != (None, None, None):
        schema, hint = answer_form(arguments)
        # In the prompt, as a server may enforce a schema without showing it to the model.
        text += f"\n\nReply in JSON: {hint}" * bool(hint)
    return parser.task({"content": text, "attach": paths})._replace(answer_schema=schema)


def _streams(arguments: Namespace, task: Task, effective: Effective) -> bool:
    """With tools, a reply may turn out to be a remark on the way, which a person can skip but a pipe cannot."""
    is_plain = effective.settings.answer_via == "text" and not (task.answer_schema or arguments.json)
    return is_plain and (os.isatty(1) or not (effective.tools.offers_any or arguments.batch))


def _is_lost_input(problem: Diagnostic, result: Result) -> bool:
    return problem in result.omissions or problem.code == "EMPTY_ATTACHMENT"


def _print_problems(result: Result) -> None:
    """Of the warnings, a program gets only those that say that the model did not get all of its input."""
    shown = [each for each in warnings_of(result) if os.isatty(2) or _is_lost_input(each, result)]
    is_own_doing = os.isatty(2) and result.error == interrupted().diagnostic()  # Ctrl-C
    for problem in (*terminal.take_held(), *shown, *filter(None, [None if is_own_doing else result.error])):
        terminal.err(terminal.diagnostic_line(problem))


def _check(arguments: Namespace) -> None:
    if not "".join(arguments.words).strip():
        raise Failure("MISSING_CONTENT", "There is no prompt.", "Give the question after `ask`.")


def _ask(arguments: Namespace) -> int:
    recipients, options = Recipients(arguments), Options(name=arguments.batch)
    if arguments.batch is not None and (arguments.name is not None or arguments.continues):
        hint = "Use --session, or `batchcode task --batch`."
        raise Failure(
            "INPUT_CONFLICT", "--batch cannot go with --name or -c, as a repeat would differ.", hint
        )
    with opened_home() as home:
        conversation = conversation_of(home, arguments)
        effective = conversation.checked()
        stdin = PipedInput(is_awaited=_STDIN in (*arguments.words, *arguments.attach))
        task = _task_of(arguments, stdin)
        if stdin.is_given_up:
            terminal.err(terminal.diagnostic_line(warning("STDIN_SILENT", _SILENT)))
        console = AskConsole(conversation, stdin, streams := _streams(arguments, task, effective))
        console.has_recipients = bool(arguments.deliver)
        if effective.tools.confirmed:
            from batchcode.cli.questions import Keyboard

            console.keyboard = Keyboard.find()
        conversation.start(task, options.replace(is_text_final=streams, can_confirm=bool(console.keyboard)))
        try:
            result = conversation.follow(console.show)
        finally:
            console.close()
    if late := stdin.lateness():
        result = result.failed(late)
    if not (console.printer.has_reader or console.has_recipients):
        return 0  # it has taken what it wanted
    assert conversation.outcome
    has_answer = result.has_whole_answer
    answer = (result.answer["label"] if arguments.labels else result.answer_text) if has_answer else ""
    undelivered = recipients.tell(
        conversation.outcome._replace(results=[result]), "" if result.error else answer
    )
    status = status_after(result.exit_status, undelivered)
    if arguments.json:
        usage = result.usage._asdict()
        terminal.out(codec.compact({"tasks": [result.public()], "usage": usage, "exit": status}))
    elif has_answer:
        console.printer.finish(answer)
    terminal.hold(undelivered)
    _print_problems(result)
    if arguments.usage:
        terminal.err(f"[usage {usage_text(result.usage)}]")
    return status


COMMANDS = {"ask": Command(_SUMMARY, _EXAMPLE, _declare, _ask, _check)}
