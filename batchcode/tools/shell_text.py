"""Puts values into shell commands as data, and tells which programs a command is sure to run."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, takewhile

from batchcode.tools.path_policy import PathPolicy

_is_plain = re.compile(r"[\w@%+:,./-]+").fullmatch  # it means itself, however it is quoted
_QUOTED = r"""\\.|'[^']*'|"(?:\\.|[^"\\])*["]"""
_CLOSED_QUOTES = re.compile(rf"""(?:{_QUOTED}|[^'"\\])*""", re.DOTALL)
_has_no_quoting = re.compile(r"[\w@%+:,./ =&|;!-]*").fullmatch
# Comments, substitutions and here-documents have their own rules for quotes.
_UNCLEAR_QUOTES = re.compile(r"""(\$\(|`|(?<![^\s;&|()])#|<<).*'|\$'[^']*\\'|<<-?\s*["\\]""", re.DOTALL)
_SHELL = r"((?<![\w.-])(a|ba|da|fi|k|z)?sh|SHELL|BASH|\bsu)\b"
_RUNS_TEXT = re.compile(
    rf"\b(eval|let|trap)\s|{_SHELL}.*(\s[\"']?-\w*c|<<)|\|.*{_SHELL}|\(\(|\[\[|\$\[", re.DOTALL
)
# After one of these, what runs next, or where it is found, is not known.
_UNFORESEEABLE = ". source export eval exec alias exit return function if for while until case time { ! [["


def would_run(literals: Sequence[str], value: str) -> bool:
    """Says whether the command hands its text to a shell or to arithmetic, where this value could act as code."""
    return not _is_plain(value) and bool(_RUNS_TEXT.search(" ".join(literals)))


def is_quoting_unclear(before: Sequence[str], value: str) -> bool:
    """Says whether `filled` could lose a value after these literals, by mistaking which quotes are open."""
    return not _is_plain(value) and bool(_UNCLEAR_QUOTES.search("x".join(before)))


def filled(literals: Sequence[str], values: Sequence[str], prefix: str = "batchcode_value") -> str:
    """Returns the command with a value between each two literals. Among quotes, an unusual one goes in a variable."""
    names: dict[str, str] = {}
    command, is_unquoted = literals[0], _has_no_quoting("".join(literals[:-1]))
    for value, literal in zip(values, literals[1:], strict=True):
        if is_unquoted and not _is_plain(value):
            value = "'" + value.replace("'", "'\"'\"'") + "'"  # shlex.quote would leave a=b an assignment
        elif not _is_plain(value):
            name = names.setdefault(value, f"{prefix}{len(names) + 1}")
            closed = _CLOSED_QUOTES.match(command)
            quote = "'" * bool(closed and command.startswith("'", closed.end()))
            value = f'{quote}${{{name}+"${name}"}}{quote}'  # one word, inside double quotes and outside
        command += value + literal
    return "".join(f"{name}={shlex.quote(value)}; " for value, name in names.items()) + command


def in_copy(command: str, paths: PathPolicy, original: str) -> str:
    """Returns the command with a path of the user's repository replaced by its copy in the checkout."""
    if not (original and paths.original):
        return command
    spelled = "".join(
        re.escape(it) if _is_plain(it) else rf"""(?:\\?{re.escape(it)}|'"'"')""" for it in original
    )
    ours = "|".join(map(re.escape, (paths.workspace, paths.checkout)))  # the home may be in the repository
    literals = re.split(rf"(?<![\w./-])(?!{ours}){spelled}(?![\w.-])", command)
    copy = paths.checkout + original[len(paths.original.rstrip("/")) :]
    return filled(literals, [copy] * (len(literals) - 1), "batchcode_copy")


def programs_of(command: str) -> list[str]:
    """Returns programs without which the command is sure to fail. It stops at the first doubt."""
    # shlex does not tell an operator from a quoted one.
    command = re.sub(_QUOTED, lambda it: "_" if re.fullmatch(r"\W[;&|]+\W?", it[0]) else it[0], command)
    reader = shlex.shlex(command.replace("\n", "\n;"), posix=True, punctuation_chars=True)
    reader.whitespace_split = True
    with suppress(ValueError):  # the shell names what is wrong with it
        words = list(reader)
        return [] if "||" in words else list(_programs(iter(words)))
    return []


def _programs(words: Iterator[str]) -> Iterator[str]:
    is_first = True
    while simple := list(takewhile(lambda word: word not in ("&&", ";", "|"), words)):
        program = next(dropwhile(re.compile(r"(?!PATH=)\w+=").match, simple), "")
        has_syntax = any(set(word) & set("()`") or word.startswith("<<") for word in simple)
        is_literal = _is_plain(program) or (" " in program and not set(program) & set("$*?[~"))  # so quoted
        if program and (has_syntax or not is_literal or program in _UNFORESEEABLE.split()):
            return
        if program and (is_first or "/" not in program):  # an earlier command may have built it
            yield program
        is_first &= not program
