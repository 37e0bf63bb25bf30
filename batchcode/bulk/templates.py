"""Fills in text with {column} placeholders, and finds the column that a placeholder means."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from batchcode import codec
from batchcode.failure import Diagnostic, Failure, did_you_mean, warning

INDEX = "index"
_TOKEN = re.compile(r"\{\{|\}\}|\{[^{}]*\}|[{}]")
_BRACED = re.compile(r"(?<!\{)\{([^{}]+)\}")
_BRACES = "Write {{ and }} for literal braces."


def folded(name: str) -> str:
    """Returns a name that is the same for `Ticket Text`, `ticket_text` and `TICKET-TEXT `."""
    letters = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_\-\u200b-\u200f\ufeff]+", "", letters) or name.strip()


def listing(columns: Sequence[str]) -> str:
    shown = ", ".join(codec.compact(codec.shorten(column, 60)) for column in columns[:60])
    return shown + (f" and {len(columns) - 60} more" if len(columns) > 60 else "")


def column_for(name: str, columns: Iterable[str]) -> str | None:
    """Returns the column spelled exactly so, or else the only one that is spelled alike."""
    wanted = folded(name)
    alike = [column for column in columns if folded(column) == wanted]
    if name in alike:
        return name
    if len(alike) > 1:
        cause = f"{{{name}}} could be any of the columns {listing(alike)}."
        raise Failure("INVALID_TEMPLATE", cause, "Spell it exactly as one of them.")
    return alike[0] if alike else None


def known_column(name: str, columns: Sequence[str], flag: str) -> str:
    """Returns the column that a flag names, or raises Failure."""
    if not (column := column_for(name, columns)):
        cause = f"{flag} names the unknown column {codec.compact(codec.one_line(name, 60))}."
        hint = f"{did_you_mean(name[:200], columns[:2000])}The columns are {listing(columns)}."
        raise Failure("INVALID_ARGUMENT", cause, hint)
    return column


class Template:
    """Holds a text split at its placeholders."""

    def __init__(self, text: str, flag: str) -> None:
        self._flag = flag
        self.literals = [""]  # one ahead of each placeholder, and one at the end
        self.names: list[str] = []
        end = 0
        for token in _TOKEN.finditer(text):
            self.literals[-1] += text[end : token.start()]
            end = token.end()
            if token[0] in ("{{", "}}"):
                self.literals[-1] += token[0][0]
            elif name := token[0][1:-1].strip() and token[0][1:-1]:
                self.names.append(name)
                self.literals.append("")
            else:
                line = text.count("\n", 0, token.start()) + 1
                near = codec.one_line(text[max(0, token.start() - 20) : end + 20], 60)
                cause = f"{flag}, line {line}: the {token[0][:1]} in `{near}` is not part of a placeholder."
                raise Failure("INVALID_TEMPLATE", cause, _BRACES)
        self.literals[-1] += text[end:]
        self.escaped = [name.strip() for literal in self.literals for name in _BRACED.findall(literal)]

    def check(self, columns: Sequence[str], origin: str) -> None:
        known = {INDEX, *map(folded, columns)}
        for name in self.names:
            if folded(name) not in known:
                cause = f"{self._flag} has the unknown placeholder {{{codec.one_line(name, 60)}}}."
                hint = f"{did_you_mean(name[:200], columns[:2000])}The columns of {origin} are {listing(columns)}"
                raise Failure("INVALID_TEMPLATE", cause, f"{hint}; there is also {{{INDEX}}}. {_BRACES}")

    def render(self, values: Mapping[str, str]) -> str:
        """Fills in the values, which are given by placeholder. Braces in them stay as they are."""
        parts = [self.literals[0]]
        for name, literal in zip(self.names, self.literals[1:], strict=True):
            parts += values[name], literal
        return "".join(parts)

    def render_command(self, values: Mapping[str, str]) -> str:
        """Fills in a shell command, in which each value is data whatever it holds."""
        from batchcode.tools.shell_text import filled, is_quoting_unclear, would_run

        if name := next((name for name in self.names if would_run(self.literals, values[name])), None):
            cause = (
                f"{self._flag} would pass {codec.compact(codec.one_line(values[name], 60))} on as shell code."
            )
            hint = f"Leave out `sh -c`, `eval`, `((` and `[[`, or put them in a script that takes {{{name}}} as an argument."
            raise Failure("INVALID_TEMPLATE", cause, hint)
        for count, name in enumerate(self.names, 1):
            if is_quoting_unclear(self.literals[:count], values[name]):
                cause = f"{self._flag} has {{{name}}} after quotes in a comment, a substitution or a here-document."
                hint = f'Begin the command with `value={{{name}}};`, and use "$value" in its place.'
                raise Failure("INVALID_TEMPLATE", cause, hint)
        return filled(self.literals, [values[name] for name in self.names])


def with_stray_braces_doubled(text: str, names: Iterable[str]) -> str:
    """Returns a template in which only these placeholders are filled in."""
    known = set(map(folded, names))

    def kept(token: re.Match[str]) -> str:
        if token[0] in ("{{", "}}") or folded(token[0][1:-1]) in known:
            return token[0]
        return token[0].replace("{", "{{").replace("}", "}}")

    return _TOKEN.sub(kept, text)


def doubled_braces(templates: Iterable[Template], names: Iterable[str], **where: object) -> list[Diagnostic]:
    """Returns one warning if any of these names is written as {{name}}, as other template languages have it."""
    known = set(map(folded, names))
    found = dict.fromkeys(name for each in templates for name in each.escaped if folded(name) in known)
    if not found:
        return []
    doubled, single = (", ".join(form % name for name in found) for form in ("{{%s}}", "{%s}"))
    text = f"Doubled braces are literal, so no value is filled in for {doubled}. Write {single} for that."
    return [warning("DOUBLED_BRACES", text, **where)]
