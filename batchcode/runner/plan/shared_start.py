"""Finds how much of each prompt its siblings share, so that a provider can be asked to cache just that."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import accumulate

from batchcode.context.exchange import SHARED_CHARS
from batchcode.tasks.attachment import shared_length
from batchcode.tasks.task import Prompt, Task


def shared_chars(tasks: Sequence[Task]) -> dict[int, int]:
    """Returns the length of each shared start that is long enough, by the task's position."""
    actions = enumerate(task.action for task in tasks)
    prompts = {at: each for at, each in actions if isinstance(each, Prompt) and _may_be_long(each)}
    users = Counter(start for each in prompts.values() for start in _attachment_starts(each))
    contents: dict[Hashable, list[str]] = {}
    for prompt in prompts.values():
        contents.setdefault(_group(prompt), []).append(prompt.content)
    common = {group: common_start(texts) for group, texts in contents.items()}
    lengths = {}
    for position, prompt in prompts.items():
        pairs = zip(prompt.attachments, _attachment_starts(prompt), strict=True)
        shared = [each for each, start in pairs if users[start] > 1]
        lengths[position] = shared_length(shared, common[_group(prompt)])
    return {position: length for position, length in lengths.items() if length}


def _may_be_long(prompt: Prompt) -> bool:
    return bool(prompt.attachments) or len(prompt.content) > SHARED_CHARS


def _attachment_starts(prompt: Prompt) -> list[int]:
    """Returns a hash for each attachment together with those before it."""
    return list(accumulate(prompt.attachments, lambda before, each: hash((before, each.key)), initial=0))[1:]


def _group(prompt: Prompt) -> Hashable:
    return tuple(each.key for each in prompt.attachments), prompt.content[:SHARED_CHARS]


def common_start(texts: list[str]) -> int:
    """Returns its length up to a line's end or else a space, as a token must not span the boundary."""
    first, last = min(texts), max(texts) if len(texts) > 1 else ""
    start = first[
        : bisect_left(range(len(first)), True, key=lambda end: not last.startswith(first[: end + 1]))
    ]
    ends = (start.rstrip().rfind("\n") + 1, start.rfind(" "), len(start))
    return next((end for end in ends if end >= SHARED_CHARS), 0)
