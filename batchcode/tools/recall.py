"""Implements the recall tool, which gets back the parts of a conversation that compaction has hidden."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from batchcode.context.tokens import fitting_start
from batchcode.tools.refusal import Refusal
from batchcode.tools.tool import INTEGER, TEXT, Arguments, Tool, ToolContext, spec

_PURPOSE = (
    "Get hidden parts of this conversation back: give evt_id (and offset to page on), or words as query."
)
SPEC = spec("recall", _PURPOSE, {}, {"evt_id": INTEGER, "query": TEXT, "offset": INTEGER})
_MATCHES = 5
_WORD = r"[\u2e80-\ud7ff]{1,2}|[^\W\u2e80-\ud7ff]+"  # CJK has no spaces, so it goes by pairs

# Returns texts by event ID: of the hidden events if given True, or else of all events.
Texts = Callable[[bool], Mapping[int, str]]


def recall_tool(texts: Texts, page_tokens: Callable[[], int]) -> Tool:
    def run(context: ToolContext, arguments: Arguments) -> dict[str, Any]:
        tokens = min(page_tokens(), context.effective.settings.max_tool_result_chars // 6)
        if arguments.get("evt_id"):
            return _page(texts(False), arguments["evt_id"], max(0, arguments.get("offset") or 0), tokens)
        if not (arguments.get("query") or "").strip():
            raise Refusal("INVALID_ARGUMENT", "Give evt_id or query.")
        return {"matches": _search(texts(True), arguments["query"], tokens)}

    return Tool(SPEC, run, repeatable=True)


def _page(texts: Mapping[int, str], evt_id: int, offset: int, tokens: int) -> dict[str, Any]:
    if evt_id not in texts:
        raise Refusal("NOT_FOUND", f"There is no evt {evt_id}. Search with query instead.")
    content = fitting_start(texts[evt_id][offset:], tokens)
    end = offset + len(content)
    return {"evt_id": evt_id, "content": content, "next_offset": end, "truncated": end < len(texts[evt_id])}


def _search(texts: Mapping[int, str], query: str, tokens: int) -> list[dict[str, Any]]:
    """Returns the best matches. Rare words score most, and a whole word or phrase adds to the score."""
    words = list(dict.fromkeys(re.findall(_WORD, query.lower())))[:32]
    whole_words = (rf"(?<!\w){re.escape(word)}(?!\w)" for word in words)
    patterns = [re.escape(query.strip()), *whole_words, *map(re.escape, words)]
    scores: dict[int, float] = {}
    best: dict[int, tuple[float, int]] = {}
    for pattern in map(re.compile, patterns, [re.IGNORECASE] * len(patterns)):
        found = {evt_id: match.start() for evt_id, text in texts.items() if (match := pattern.search(text))}
        for evt_id, start in found.items():
            weight = math.log(1 + len(texts) / len(found))
            scores[evt_id] = scores.get(evt_id, 0) + weight
            best[evt_id] = max(best.get(evt_id, (0, 0)), (weight, start))
    ranked = sorted(scores, key=lambda evt_id: (-scores[evt_id], evt_id))[:_MATCHES]
    matches = []
    for evt_id in ranked:
        share = min(200, tokens // len(ranked))
        offset = max(0, best[evt_id][1] - share // 2)
        excerpt = fitting_start(texts[evt_id][offset:], share)
        matches.append({"evt_id": evt_id, "offset": offset, "excerpt": excerpt})
    return matches
