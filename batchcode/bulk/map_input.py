"""Checks a map's rows one at a time, and gives each with what it puts into the prompt."""

import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from batchcode.bulk.form import Form
from batchcode.bulk.rows import InputTable, Row
from batchcode.bulk.target import could_be_replaced
from batchcode.bulk.templates import Template
from batchcode.documents.text import MAX_TASK_BYTES, too_large
from batchcode.failure import Diagnostic, Failure, warning
from batchcode.tasks.attachment import Attachment, read_or_report
from batchcode.tasks.rows import MAX_ROWS, MapRow
from batchcode.tasks.stage import Layout

if TYPE_CHECKING:
    from batchcode.bulk.shard import Shard

_ROWS_FOR_COLUMNS = 1000  # read on after a bad row, to tell a wrong placeholder from a row that lacks a key


def map_form(prompt: str | None, origin: str, attach: Sequence[str] = ()) -> Form:
    """Returns the templates, with the attachments that all rows share first."""
    if not isinstance(prompt, str) or not prompt.strip():
        raise Failure(
            "MISSING_CONTENT", "There is no prompt.", "Give a template, such as 'Classify: {text}'."
        )
    paths = sorted((Template(path, "--attach") for path in attach), key=lambda each: bool(each.names))
    return Form(Template(prompt, origin), None, paths)


class MapInput:
    """Reads a table once. Its layout and its warnings are known after that."""

    def __init__(
        self, table: InputTable, form: Form, read: Callable[[str], Attachment], shard: "Shard | None" = None
    ) -> None:
        self.table, self.form, self.shard = table, form, shard
        self._read = functools.lru_cache(maxsize=len(form.attach) + 16)(read)
        self._total, self._inputs = 0, dict[str, None]()

    def rows(self) -> Iterator[MapRow]:
        rows, count = iter(self.table.rows), 0
        for shared in (each for each in self.form.attach if not each.names and each.literals[0].strip()):
            self._read(shared.literals[0])  # first, so that no row is blamed for it
        for row in rows:
            try:
                made = self._row(row, self._total)
            except Failure as failure:
                deque(islice(rows, _ROWS_FOR_COLUMNS), 0)
                self.form.check(self.table)
                raise failure.within(row.place) from None
            self._total += 1
            if made and (count := count + 1) > MAX_ROWS:
                cause = f"{self.table.origin} is over the limit of {MAX_ROWS:,} rows."
                raise Failure("INPUT_TOO_LARGE", cause, "Split it up with --shard=K/N.")
            yield from (made,) if made else ()

    def _row(self, row: Row, position: int) -> MapRow | None:
        """Returns None for a row of another shard, which is checked all the same."""
        record = self.form.record_of(texts := self.form.texts(row, position))
        if paths := (*record["attach"], *filter(None, [row.readable])):
            self._inputs |= dict.fromkeys(could_be_replaced(paths))
        if self.shard and not self.shard.holds(self.form.portable_record(row, position)):
            return None
        attachments = tuple(read_or_report(self._read, path) for path in record["attach"])
        if len(record["content"]) + sum(each.text_size for each in attachments) > MAX_TASK_BYTES:
            failure = too_large("The row's prompt", MAX_TASK_BYTES)
            if not any(template.names for template in self.form.attach):
                raise failure
            attachments = (*attachments[:-1], Attachment.unreadable(attachments[-1].path, failure))
        fill = [texts[name] for name in self.form.content.names]
        return MapRow(position, row.values, fill, attachments, row.readable)

    def layout(self, inputs: Sequence[str]) -> Layout:
        """`inputs` are the other files that the call has read."""
        paths = [*could_be_replaced(inputs), *self._inputs]
        return Layout(
            tuple(self.table.columns), self.table.delimiter, self._total if self.shard else None, paths
        )

    def warnings(self, has_tools: bool) -> list[Diagnostic]:
        found = [*self.table.warnings, *self.form.same_prompt(self.table, self._total)]
        if self.table.origin == "--each" and not (has_tools or any(each.names for each in self.form.attach)):
            text = "The model sees only each file's name. --attach='{path}' gives it the file."
            found += [warning("FILE_NOT_SENT", text)] * ("path" in self.form.wanted or not self.form.wanted)
        return found
