"""Works out how likely a model found its own answer, from the log-probabilities of its tokens."""

import math
import re
from collections.abc import Sequence
from itertools import accumulate

from batchcode.providers.lenient import as_object, as_text

# A key, the inside of a string, or a bare value.
_JSON_PART = re.compile(r'"(?:[^"\\]|\\.)*"\s*:|"((?:[^"\\]|\\.)*)"|([\w.+-]+)')


def confidence_in(entries: Sequence[object], reply: str) -> float | None:
    """Returns the probability of the reply's tokens, or None if the server gave none.

    Of JSON only the values count: a server that enforces a schema reports the odds of the punctuation that it
    forced, which say nothing of the answer. Tokens ahead of the reply, such as reasoning, do not count either.
    """
    given = [(as_text(each.get("token")), each.get("logprob")) for each in map(as_object, entries)]
    tokens = [(token, value) for token, value in given if isinstance(value, (int, float))]
    text, reply = "".join(token for token, _ in tokens), reply.strip()
    start = max(0, text.rfind(reply))
    counted = set(range(start, len(text)))
    if reply.startswith(("{", "[", "```")):
        values = (part.span(part.lastindex) for part in _JSON_PART.finditer(text, start) if part.lastindex)
        counted = {at for span in values for at in range(*span)}
    ends = accumulate(len(token) for token, _ in tokens)
    found = [
        max(-1e4, min(0, value))
        for (token, value), end in zip(tokens, ends, strict=True)
        if not counted.isdisjoint(range(end - len(token), end))
    ]
    return math.exp(sum(found)) if found else None
