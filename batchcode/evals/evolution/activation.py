"""Puts a candidate into the prompt's file, and takes it out again. Nothing but the operator's command does so."""

import os
import stat

from batchcode import codec, files
from batchcode.documents.text import MAX_TASK_BYTES, decode, read_bytes
from batchcode.evals.evolution.state import Evolution
from batchcode.failure import Failure
from batchcode.store.evolutions import PREVIOUS, EvolutionFolder


def read_prompt(path: str) -> tuple[bytes, str]:
    """Returns the file's bytes, and its text as `map --content-file` reads it."""
    data = read_bytes(path, MAX_TASK_BYTES, "The prompt's file")
    return data, codec.well_formed(decode(data, path).rstrip())


def _replace(path: str, data: bytes) -> None:
    mode = os.stat(path).st_mode
    files.publish(path, data)
    os.chmod(path, stat.S_IMODE(mode))


def _number_to_activate(state: Evolution, number: int | None, is_forced: bool) -> int:
    if number is not None and not (codec.is_integer(number) and 0 < number < len(state.candidates)):
        hint = f"`batchcode evolve status {state.name}` lists them; 0 is the prompt that it began with."
        raise Failure("INVALID_ARGUMENT", f"There is no new candidate {number}.", hint)
    if not (number := number or state.best):
        more = "with more --rounds" if state.chosen is None else "with another --name and --seed"
        hint = f"Keep that, or try `batchcode evolve run` {more}."
        cause = "No candidate has scored better than the prompt that the evolution began with."
        raise Failure("NO_EVIDENCE", cause, hint)
    if not is_forced and (state.verdict, state.chosen) != ("accepted", number):
        is_tested = state.verdict and state.chosen == number
        cause = (
            f"The test's verdict on candidate {number} is {state.verdict}."
            if is_tested
            else "It has not been tested."
        )
        test = "" if state.chosen is not None else f"`batchcode evolve finalize {state.name}` tests it; "
        raise Failure("NO_EVIDENCE", cause, f"{test}--force activates it all the same.")
    return number


def activate(folder: EvolutionFolder, state: Evolution, number: int | None, is_forced: bool) -> None:
    """The file's content is saved first, so that a rollback is possible whenever this is stopped."""
    number, path = _number_to_activate(state, number, is_forced), state.setup.prompt_file
    (data, text), prompts = read_prompt(path), [candidate.prompt for candidate in state.candidates]
    if text not in prompts and not is_forced:
        cause = f"{path} has been edited since the evolution began."
        raise Failure(
            "PROMPT_CHANGED", cause, "--force replaces it all the same, and `rollback` then brings it back."
        )
    if state.active is None or text not in prompts[1:]:
        folder.write(PREVIOUS, data)
    state.active = number
    state.save(folder)
    _replace(path, codec.utf8(prompts[number] + "\n"))


def rollback(folder: EvolutionFolder, state: Evolution) -> None:
    path = state.setup.prompt_file
    if state.active is None:
        raise Failure("NOT_ACTIVE", f"No candidate of {state.name} is active.", f"{path} is left as it is.")
    if (previous := files.read(folder.path(PREVIOUS))) is None:
        raise folder.damaged(PREVIOUS)
    data, text = read_prompt(path)
    if data != previous and text not in (candidate.prompt for candidate in state.candidates):
        cause = f"{path} has been edited since it was activated, and a rollback would lose that."
        raise Failure("PROMPT_CHANGED", cause, f"What it held before is in {folder.path(PREVIOUS)}.")
    _replace(path, previous)
    state.active = None
    state.save(folder)
