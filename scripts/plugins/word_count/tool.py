"""Counts the words of a file, which a model cannot do reliably."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from batchcode.plugins import PluginError, Tool, ToolContext


def count_words(arguments: Mapping[str, Any], context: ToolContext) -> dict[str, Any]:
    try:
        words = context.read(arguments["path"]).decode("utf-8-sig").casefold().split()
    except UnicodeDecodeError:
        raise PluginError("That file is not UTF-8 text.") from None
    return {"words": len(words), "most_common": dict(Counter(words).most_common(5))}


COUNT_WORDS = Tool(
    "Count the words in a text file, and list the five most common.",
    {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
    count_words,
    repeatable=True,
)
