"""Recognises a tool call that a model wrote as text, or that its server failed to parse."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.schema import loose_json

_NAME_KEYS = (
    "name",
    "tool",
    "tool_name",
    "toolName",
    "function",
    "function_name",
    "recipient_name",
    "action",
)
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "tool_input", "action_input")
_NAME = r"(?:functions\.|default_api[.:])?(?P<name>[\w-]{1,80})"
_OPENING = (
    r"<\|?(?:tool_calls?\w*|function_calls?|tools|python_tag|tool_code)\|?>"
    r"|\[TOOL_CALLS\]|<｜[^\s<>]*(?:tool|function)[^\s<>]*>"
)
_CLOSING = r"</(?:tool_calls?|function_calls?|tools|tool_code)>|<\|(?:eom_id|eot_id|call)\|>"
_LONG_GAP = re.compile(r"(?<!\s)\s{100,}")
# Whole texts that are one call, with `arguments` as JSON or with the bare `answer`.
_FORMS = (
    rf"<function[= ]{_NAME}>?\s*<parameter[= ]answer>\n?(?P<answer>.*?)\n?</parameter>\s*</function>",
    rf'<invoke name="{_NAME}">\s*<parameter name="answer">(?P<answer>.*?)</parameter>\s*</invoke>',
    rf"<function[= ]{_NAME}>?\s*(?P<arguments>\{{.*\}})\s*>?\s*</function>",
    rf"<{_NAME}>\s*(?P<arguments>\{{.*\}})\s*</(?P=name)>",
    rf"<{_NAME}>\s*(?P<answer>[^<]*?)\s*</(?P=name)>",
    rf"(?:Action: *)?{_NAME}\s*(?:\[ARGS\]|:|Action Input:)?\s*(?P<arguments>\{{.*\}}|```.*```)",
    rf"\[?{_NAME}\(\s*answer\s*[=:](?P<value>.*)\)\]?",
    rf"\[?{_NAME}\((?P<arguments>.*)\)\]?",
)
# Where a tool's name shows a call, whatever else is around it.
_SIGNS = (
    rf"""["']?\b(?:{"|".join(_NAME_KEYS)})\\?["']?\s*[:=]\s*\\?["']{_NAME}\\?["']""",
    rf"(?:<function[= ]|to=functions\.|<(?=[\w-]{{1,80}}(?:>| \w+=))|\bcall:|\[TOOL_CALLS\]\s*){_NAME}",
    rf"""\{{\s*["']{_NAME}["']\s*:\s*\{{""",
    rf"""\b{_NAME}\s*:?\s*\{{\s*["']""",
    # Elsewhere in a line, or after `def`, it is more likely code that the answer is about.
    rf"""(?m)(?:^[ \t\[]*(?:print\()?|: |(?=submit_answer)){_NAME}\s*\(\s*(?:\w+\s*[=:]\s*\S|["'{{])""",
    rf"(?im)^[ \t-]*(?:{'|'.join(_NAME_KEYS)}): *{_NAME}\s*^\s*(?:{'|'.join(_ARGUMENT_KEYS)}|action input):",
    r"(?m)^\s*(?P<name>submit_answer)(?:[ \t]*(?:[:(]|$)| answer=)",
)


class WrittenCall(NamedTuple):
    """Holds a call that was found in a text."""

    name: str  # empty if it is not known
    arguments: str | None  # None unless the text is this one whole call and nothing else


def _in_json(value: Any) -> WrittenCall | None:
    if isinstance(value, list):
        return _in_json(value[0]) if len(value) == 1 else None
    fields = (
        {key: part for key, part in value.items() if part or part == {}} if isinstance(value, dict) else {}
    )
    for key in ("id", "type", "role", "index"):
        fields.pop(key, None)
    if len(fields) == 1:
        ((key, inner),) = fields.items()
        is_envelope = key in ("function", "function_call", "tool_call", "tool_calls")
        return _in_json(inner) if is_envelope else WrittenCall(key, codec.compact(inner))
    names, given = ([fields[key] for key in keys if key in fields] for keys in (_NAME_KEYS, _ARGUMENT_KEYS))
    if len(fields) == 2 and names and given and (found := re.fullmatch(_NAME, str(names[0]))):
        return WrittenCall(found["name"], codec.compact(given[0]))
    return None


def _whole(text: str) -> WrittenCall | None:
    bare = loose_json.unfenced(
        re.sub(rf"\A(\s*({_OPENING}))+|(({_CLOSING})\s*){{1,4}}\Z", "", loose_json.unfenced(text))
    )
    with suppress(ValueError):
        return _in_json(loose_json.parse(bare))
    for found in filter(None, (re.fullmatch(form, bare, re.DOTALL) for form in _FORMS)):
        parts = found.groupdict()
        if "answer" in parts:
            is_alone = "</parameter>" not in parts["answer"]
            return WrittenCall(
                found["name"], codec.compact({"answer": parts["answer"]}) if is_alone else None
            )
        return WrittenCall(
            found["name"], f'{{"answer":{found["value"]}}}' if "value" in parts else found["arguments"]
        )
    return None


def written_call(text: str, tools: Collection[str]) -> WrittenCall | None:
    """Returns the call to one of these tools that the text is or holds, or any call between a call's markers."""
    # A model that has lost its way writes white space by the page, on which these patterns would take minutes.
    text, gaps = _LONG_GAP.subn("\n", text)
    if not gaps and (whole := _whole(text)) and whole.name in tools:
        return whole
    named = (found["name"] for sign in _SIGNS for found in re.finditer(sign, text))
    if name := next((name for name in named if name in tools), ""):
        return WrittenCall(name, None)
    return WrittenCall("", None) if re.search(rf"(?m)^\s*({_OPENING}|<function=)", text) else None
