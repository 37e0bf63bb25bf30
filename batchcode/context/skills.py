"""Recognises the messages that hold a skill, which compaction leaves whole."""

import re

from batchcode.context.compile import Message

RESULT_KEY = "skill"  # the first key of what skill_read returns
_ATTACHED = re.compile(r'<file path="[^"]*/SKILL\.md">')


def holds_a_skill(message: Message) -> bool:
    text = message.text or ""
    if message.role == "tool":
        return text.startswith(f'{{"{RESULT_KEY}":')
    return message.role == "user" and bool(_ATTACHED.search(text, 0, 4200))  # a time, then a path
