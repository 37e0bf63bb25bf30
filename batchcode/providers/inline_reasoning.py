"""Takes out of a reply's text the reasoning that a server has left in it, between tags."""

import re
from typing import NamedTuple

_TAGS = {
    **{f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "reasoning", "seed:think")},
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|start_thinking|>": "<|end_thinking|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
    "<|start|>assistant<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
_OPENINGS, _LONGEST_TAG = tuple(_TAGS), max(map(len, _TAGS))
# A chat template has put the opening tag in the prompt. One that a sentence mentions has a space or a quote before it.
_LONE_END = r"""(?<![ \t`'"(])</think>\s*|</think>[ \t]*\n\s*"""
_BARE_CHANNELS = r"(?s)(analysis)(\S.*?)(assistantfinal)(.*)"  # where a server drops special tokens


class Split(NamedTuple):
    """Holds the four parts that a text consists of, in order."""

    opening: str
    reasoning: str
    closing: str
    rest: str


def split(text: str) -> Split | None:
    """Returns None if the text does not open with reasoning. Reasoning that is not closed takes all of it."""
    start = len(text) - len(text.lstrip())
    head = text[start : start + _LONGEST_TAG].lower()
    if head.startswith(_OPENINGS):
        opening = next(filter(head.startswith, _OPENINGS))
        start += len(opening)
        end = re.compile(rf"(?i){re.escape(_TAGS[opening])}\s*|\Z").search(text, start)
    elif head.startswith("analysis") and (bare := re.fullmatch(_BARE_CHANNELS, text)):
        return Split(*bare.groups())
    else:
        start, end = 0, re.search(_LONE_END, text) if "</think>" in text else None
        if end and ("<think>" in (before := text[: end.start()]) or before.count("```") % 2):
            return None  # it is about the tags
    return end and Split(text[:start], text[start : end.start()], end[0], text[end.end() :])


def without_reasoning(text: str) -> str:
    """Returns the rest of a text that is still arriving, and nothing while it may yet open with a tag."""
    while found := split(text):
        text = found.rest
    head = text.lstrip()[:_LONGEST_TAG].lower()
    return "" if any(tag.startswith(head) for tag in _TAGS) else text
