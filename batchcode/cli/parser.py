"""Parses commands with argparse, with coded errors and no abbreviations. Only the chosen command is built."""

import argparse
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from batchcode.cli import terminal
from batchcode.failure import Diagnostic, Failure, did_you_mean, warning

_WIDTH, _HELP_COLUMN = 100, 30


class Parser(argparse.ArgumentParser):
    """Declares and parses one command's arguments."""

    def __init__(self, prog: str, command: "Command", words: Sequence[str] | None = None) -> None:
        """Given the `words` that it is to parse, it declares only the settings among them."""
        self.arguments: list[argparse.Action] = []
        self.by_flag: dict[str, argparse.Action] = {}
        self._single_valued: list[argparse.Action] = []
        formatter = functools.partial(argparse.HelpFormatter, width=_WIDTH)  # which spares importing shutil
        super().__init__(prog, formatter_class=formatter, allow_abbrev=False)
        self.command = command
        self.passes_on = False  # the words after -- are another program's
        flags = {word.partition("=")[0].replace("_", "-") for word in words or ()}
        self._given = None if words is None or flags & {"-h", "--help"} else flags
        command.declare(self)

    def add_argument(self, *names: Any, **options: Any) -> argparse.Action:
        self.arguments.append(action := super().add_argument(*names, **options))
        self.by_flag.update(dict.fromkeys(action.option_strings, action))
        if "action" not in options:
            self._single_valued.append(action)
        return action

    def may_need(self, flag: str) -> bool:
        return self._given is None or flag in self._given

    def flag(self, name: str, help: str, **options: Any) -> None:
        """Declares a flag whose words either `-` or `_` may join."""
        words = name.removeprefix("--")
        spellings = dict.fromkeys((name, "--" + words.replace("-", "_"), "--" + words.replace("_", "-")))
        self.add_argument(*spellings, help=help, **options)

    def switch(self, name: str, help: str) -> None:
        self.flag(name, help, action="store_true")

    def session(self) -> None:
        self.add_argument("session", metavar="SESSION", help="A session's name or ID.")

    def batch(self) -> None:
        self.add_argument("ref", metavar="BATCH", help="A batch's name or ID, or `last`.")

    def timeout(self) -> None:
        self.flag(
            "--timeout", "Give up after this many seconds, with exit status 3.", type=_seconds, metavar="S"
        )

    def format_help(self) -> str:
        shown = sorted(self.arguments, key=lambda action: bool(action.option_strings))
        positional = (action for action in shown if not action.option_strings)
        words = (
            f"[{each.metavar}]" if each.nargs in ("?", "*") else str(each.metavar) for each in positional
        )
        rows = (line for action in shown if action.help != argparse.SUPPRESS for line in _help_lines(action))
        examples = "\n".join(f"  {line}" for line in self.command.example.splitlines())
        usage = " ".join(("Usage:", self.prog, *words, "[flags]"))
        parts = (f"Example:\n{examples}", self.command.summary, usage, "\n".join(rows), self.epilog or "")
        return "\n\n".join(parts)

    def print_help(self, file: object = None) -> None:
        terminal.out(self.format_help().rstrip())

    def error(self, message: str) -> NoReturn:
        cause = f"{message[:1].upper()}{message[1:]}."
        raise Failure("INVALID_ARGUMENT", cause, f"See `{self.prog} --help`.")

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        end = words.index("--") if self.passes_on and "--" in words else len(words)
        words, passed_on = words[:end], list(words[end + 1 :])
        self._refuse_unknown_flags(words)
        if sum(word.partition("=")[0] == "--content" for word in words) > 1:
            raise Failure("INPUT_CONFLICT", "--content is given twice.", "For several tasks, repeat --task.")
        arguments, rest = self.parse_known_args(words)
        if rest:  # before Python 3.12, an optional positional is given up at the first flag
            arguments, rest = self.parse_known_intermixed_args(words)
        if short := next((word[:2] for word in rest if re.match(r"-[A-Za-z](=|$)", word)), None):
            self.error(f"the flag {short} is unknown; flags have long names, such as --model=NAME")
        if rest:
            fix = "put -- before the words to pass on" if self.passes_on else "quote text that has spaces"
            self.error(f"{len(rest)} unexpected word(s) in the command; {fix}")
        arguments.passed_on = passed_on
        return arguments

    def repeated_flags(self, words: Sequence[str]) -> Iterator[str]:
        """Yields a sentence for each flag whose earlier values are dropped, but shows none, as it may be a key."""
        flags = [word.partition("=")[0] for word in before_dashes(words)]
        for action in self._single_valued:
            if (count := sum(map(flags.count, action.option_strings))) > 1:
                yield f"{flag_of(action)} takes one value but is given {count} times."

    def repeats(self, words: Sequence[str]) -> Iterator[Diagnostic]:
        return (warning("FLAG_REPEATED", f"{each} The last is used.") for each in self.repeated_flags(words))

    def _refuse_unknown_flags(self, words: Sequence[str]) -> None:
        """Names the flag but never its value, which may be a key."""
        for word in before_dashes(words):
            flag = word.partition("=")[0]
            if flag.startswith("--") and " " not in flag and flag not in self.by_flag:
                known = map(flag_of, Parser(self.prog, self.command).by_flag.values())
                hint = f"{did_you_mean(flag, known)}See `{self.prog} --help`."
                raise Failure("INVALID_ARGUMENT", f"The flag {flag[:60]} is unknown.", hint)
            if flag != word and flag in self.by_flag and self.by_flag[flag].nargs == 0:
                self.error(f"the flag {flag} takes no value here")


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (seconds := float(text)) < float("inf"):
            return seconds
    raise Failure("INVALID_ARGUMENT", "--timeout is not a number from 0.", "Give the seconds to wait.")


def before_dashes(words: Sequence[str]) -> Sequence[str]:
    return words[: words.index("--")] if "--" in words else words


def flag_of(action: argparse.Action) -> str:
    return next(name for name in action.option_strings if name.startswith("--"))


def _help_lines(action: argparse.Action) -> list[str]:
    import textwrap

    name = f"  {flag_of(action) if action.option_strings else action.metavar}"
    if action.option_strings and action.nargs != 0:
        name += f"={action.metavar or action.dest.upper()}"
    lines = [" " * _HELP_COLUMN + line for line in textwrap.wrap(action.help or "", _WIDTH - _HELP_COLUMN)]
    return [name + lines[0][len(name) :], *lines[1:]] if len(name) < _HELP_COLUMN - 1 else [name, *lines]


class Command(NamedTuple):
    """Describes a command: its help, and the functions that declare and run it."""

    summary: str
    example: str
    declare: Callable[[Parser], None]
    run: Callable[[argparse.Namespace], int | None]
    # For `cron add`: it finds bad flags, and reads no input.
    check: Callable[[argparse.Namespace], object] | None = None


class Group(NamedTuple):
    """Describes a command that has subcommands."""

    summary: str
    example: str
    members: Mapping[str, "Command | Group"]
    default: Command | None = None  # runs when the next word is no member's name


def no_flags(_: Parser) -> None:
    pass


def group_help(prog: str, summary: str, example: str, members: Mapping[str, str]) -> str:
    width = max(map(len, members))
    examples = "\n".join(f"  {line}" for line in example.splitlines())
    rows = "\n".join(f"  {name:{width}}  {text.splitlines()[0]}" for name, text in members.items())
    return f"Example:\n{examples}\n\n{summary}\n\nCommands:\n{rows}\n\nMore: {prog} COMMAND --help"


def unknown_command(prog: str, word: str, known: Sequence[str]) -> Failure:
    hint = f"{did_you_mean(word, known)}Choose from: {', '.join(known)}."
    return Failure("INVALID_ARGUMENT", f"`{prog}` has no command {word.partition('=')[0][:60]}.", hint)


def dispatch(prog: str, node: Command | Group, words: Sequence[str]) -> int:
    if isinstance(node, Command):
        parser = Parser(prog, node, words)
        arguments = parser.parse(words)
        terminal.hold(parser.repeats(words))
        status = node.run(arguments) or 0
        terminal.report(terminal.take_held())  # if the command had no diagnostics of its own
        return status
    if words and words[0] in node.members:
        return dispatch(f"{prog} {words[0]}", node.members[words[0]], words[1:])
    if node.default:
        return dispatch(prog, node.default, words)
    if not words:
        hint = f"Choose from: {', '.join(node.members)}."
        raise Failure("INVALID_ARGUMENT", f"`{prog}` needs a command.", hint)
    if words[0] not in ("-h", "--help"):
        raise unknown_command(prog, words[0], list(node.members))
    summaries = {name: member.summary for name, member in node.members.items()}
    terminal.out(group_help(prog, node.summary, node.example, summaries))
    return 0
