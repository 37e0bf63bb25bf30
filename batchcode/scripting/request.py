"""Checks one call of open_tab. The same rules hold for every language."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.failure import Failure, did_you_mean
from batchcode.scripting.catalog import LEVELS
from batchcode.settings.rules import is_text, tokens_in
from batchcode.store.index import check_name

_MODES = ("append", "clear", "delete")
_TEXTS = ("prompt", "workdir", "model", "thinking", "system_prompt", "mode")


class TabRequest(NamedTuple):
    """Holds the checked arguments of one call of open_tab."""

    name: str  # as the script wrote it
    prompt: str | None = None
    prompts: tuple[str, ...] | None = None  # without the blank ones
    workdir: str | None = None
    model: str | None = None
    thinking: str | None = None
    context_limit: int | str | None = None  # tokens, or "reset"
    system_prompt: str | None = None
    mode: str | None = None

    @property
    def inputs(self) -> list[str]:
        return [text.strip() for text in self.prompts or (self.prompt or "",) if text.strip()]


def wrong(cause: str, next_step: str = "") -> Failure:
    return Failure("SCRIPT_ERROR", cause, next_step)


def camel(name: str) -> str:
    return re.sub(r"_([a-z])", lambda found: found[1].upper(), name)


def session_name(tab: str) -> str:
    return check_name(tab.replace("/", "-"))


def limit_of(value: object) -> int | str:
    if isinstance(value, str) and value.strip().lower() == "reset":
        return "reset"
    if (tokens := tokens_in(value) if isinstance(value, (str, int, float)) else None) is None:
        hint = 'Give a whole number of tokens above 0, "32k", "32.5k" or "reset".'
        raise wrong("The context limit is not valid.", hint)
    return tokens


def _sequence(prompts: object) -> tuple[str, ...]:
    if not isinstance(prompts, (list, tuple)) or not all(isinstance(text, str) for text in prompts):
        raise wrong("prompts is not an array of strings without gaps.")
    if not (kept := tuple(codec.well_formed(text) for text in prompts if text.strip())):
        raise wrong("prompts has no entry that is not blank.", "Leave it out to open the tab without input.")
    return kept


def request_of(options: Mapping[str, Any], camel_case: bool) -> TabRequest:
    fields = {camel(field) if camel_case else field: field for field in TabRequest._fields}
    for key in options:
        if key not in fields:
            hint = f"{did_you_mean(str(key), fields)}There are: {', '.join(fields)}."
            raise wrong(f"The field {key} is unknown.", hint)
    given = {fields[key]: value for key, value in options.items() if value is not None}
    if not is_text(given.get("name")):
        raise wrong("name is missing, or is not a non-empty string.")
    for field in _TEXTS:
        if not isinstance(given.get(field, ""), str):
            raise wrong(f"{camel(field) if camel_case else field} is not a string.")
    for field, choices in (("mode", _MODES), ("thinking", LEVELS)):
        if given.get(field, choices[0]) not in choices:
            cause = f"{field} cannot be {codec.compact(given[field][:40])}."
            raise wrong(cause, f"Use: {', '.join(choices)}.")
    if "prompts" in given:
        if "prompt" in given:
            raise wrong("It has both prompt and prompts.", "Give one of them.")
        given["prompts"] = _sequence(given["prompts"])
    if "context_limit" in given:
        given["context_limit"] = limit_of(given["context_limit"])
    request = TabRequest(**given)
    if request.mode == "clear" and request.system_prompt is not None:
        raise wrong('A system prompt cannot go with mode "clear".', 'Use mode "delete".')
    if any(text.startswith("!") for text in request.inputs):
        hint = "Run the command in the script, or give the agent exec_command."
        raise wrong("Shell input (! and !!) is refused.", hint)
    return request
