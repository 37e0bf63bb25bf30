"""Turns a table and a prompt into a batch of rows."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from batchcode import codec
from batchcode.api.attachments import AttachmentReader
from batchcode.api.defaults import for_a_map
from batchcode.api.stages import may_pack
from batchcode.bulk.answer_form import AnswerForm
from batchcode.bulk.map_input import MapInput
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.runner.rows.reuse import question_of
from batchcode.runner.rows.row_file import store_rows
from batchcode.settings.merge import Effective, Resolver
from batchcode.settings.profiles import Change
from batchcode.tasks.method import Method
from batchcode.tasks.options import Options
from batchcode.tasks.rows import MapCall, MapRow, check_fits_in_memory
from batchcode.tasks.stage import Source, Stage
from batchcode.tools.toolbox import chosen_tools

WITHOUT_A_SESSION = Change({"memory": None, "worktree": False, "worktree_share": None, "check": None})
_LARGEST_PACK, _SMALLEST_CHUNK = 1000, 50


class MapRequest(NamedTuple):
    """Holds what a caller says of a map beside its rows, its templates and the batch's options."""

    answer: AnswerForm
    change: Change
    pack: int = 1
    path: str = ""  # of the rows, if they have one
    patterns: Sequence[str] = ()  # or the globs that they match
    inputs: Sequence[str] = ()  # the other files that the table may not replace
    is_remote: bool = False
    chunk: int | None = None
    sheet: str | None = None
    method: Method = Method()


def _needs_sessions(feature: str) -> Failure:
    cause = f"map cannot use {feature}, as its rows have no sessions."
    return Failure("INPUT_CONFLICT", cause, "Use `batchcode task --rows`, or --each.")


def change_for_rows(change: Change) -> Change:
    """Refuses the settings that need a session for each row, and turns them off where a profile has them."""
    for name in WITHOUT_A_SESSION.values:
        if change.values.get(name):
            raise _needs_sessions(name)
    return change.then(WITHOUT_A_SESSION)


def _call_of(given: MapInput, request: MapRequest) -> MapCall:
    if not (codec.is_integer(request.pack) and 1 <= request.pack <= _LARGEST_PACK):
        cause = f"pack is not a whole number from 1 to {_LARGEST_PACK}."
        raise Failure("INVALID_ARGUMENT", cause, "Correct --pack, or leave it out.")
    template, change = given.form.content, change_for_rows(for_a_map(request.change))
    shared = sum(not each.names for each in given.form.attach)
    if request.chunk is not None:
        _check_chunk(request.chunk, given)
        if shared == len(given.form.attach):
            shared = 0  # the rows have no file of their own, so those that they share are split
    remote = request.path if request.is_remote else None
    literals = list(map(codec.well_formed, template.literals))
    call = MapCall(
        literals, template.names, change, *request.answer, shared, request.pack, given.table.ending
    )
    return call._replace(remote=remote, chunk=request.chunk or 0, method=request.method.checked())


def _check_chunk(tokens: object, given: MapInput) -> None:
    if not (isinstance(tokens, int) and tokens >= _SMALLEST_CHUNK):
        cause = f"chunk is not a whole number of tokens from {_SMALLEST_CHUNK}."
        raise Failure(
            "INVALID_ARGUMENT", cause, "Give about half of the model's context, as in --chunk=50000."
        )
    if not given.form.attach:
        raise Failure(
            "INPUT_CONFLICT", "--chunk splits attachments, and there is none.", "Add --attach='{path}'."
        )


def _sampled(given: MapInput, call: MapCall, options: Options) -> tuple[Iterable[MapRow], MapCall]:
    if not call.method.sample:
        return given.rows(), call
    if options.limit or given.shard:
        cause = f"--sample cannot go with --{'limit' if options.limit else 'shard'}."
        raise Failure("INPUT_CONFLICT", cause, "Choose one.")
    from batchcode.bulk.sampling import sample_of

    rows, population = sample_of(given.rows(), call.method.sample, call.method.seed)
    return rows, call._replace(population=population)


def _chunked(rows: Iterable[MapRow], call: MapCall, effective: Effective, home: Home) -> Iterable[MapRow]:
    if not call.chunk:
        return rows
    from batchcode.bulk.chunker import Chunker

    return map(Chunker(call, effective, AttachmentReader(home=home).of_text).with_pieces, rows)


def _derived_name(request: MapRequest, identity: Sequence[object]) -> str:
    stem = os.path.splitext(os.path.basename(request.path))[0] or ("each" if request.patterns else "rows")
    stem = re.sub(r"[^\w.]+", "-", codec.well_formed(stem))[:40].strip("-") or "rows"
    return f"{stem}-{codec.digest(codec.encode([*identity, request.is_remote]))[:10]}"


def stage_of_map(home: Home, given: MapInput, request: MapRequest, options: Options) -> tuple[Stage, Options]:
    """Reads and checks all rows, and names the batch if its caller has not. It writes nothing that has a name."""
    call, resolver = _call_of(given, request), Resolver(home)
    effective = resolver.describe(resolver.merge(call.change.apply({})))
    if any(tool.spec.name == "delegate" for tool in chosen_tools(effective)):
        raise _needs_sessions("delegate")
    if call.pack > 1 and not may_pack(effective):
        raise Failure("INPUT_CONFLICT", "Rows that use tools cannot share a request.", "Leave out --pack.")
    if call.chunk >= effective.settings.context_budget > 0:
        cause = (
            f"--chunk={call.chunk} leaves no room in a context of {effective.settings.context_budget} tokens."
        )
        raise Failure("INPUT_CONFLICT", cause, f"Try --chunk={effective.settings.context_budget // 2}.")
    chosen, call = _sampled(given, call, options)
    rows = store_rows(home, _chunked(chosen, call, effective, home), call, effective)
    if options.reduce:
        check_fits_in_memory(rows.size, "--reduce", "Leave it out, or reduce each --shard.")
    if options.name is None:
        # A file that changes keeps its batch. Rows that have no file are known by their content.
        is_file = os.path.isfile(request.path)
        place = (
            [os.path.realpath(request.path)] if is_file else [os.getcwd(), request.patterns or rows.digest]
        )
        columns = [call.names, *([each.literals, each.names] for each in given.form.attach)]
        asked = (question_of(call, effective), columns, given.shard, *[call.method] * call.has_method)
        name = _derived_name(request, (*place, *filter(None, [request.sheet]), *asked))
        options = options.replace(name=name, has_derived_name=True)
    source = Source(given.layout([*filter(None, [request.path]), *request.inputs]), map=call)
    return Stage((), source, given.warnings(effective.tools.offers_any), rows=rows), options
