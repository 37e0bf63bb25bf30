"""An OpenAI-style embeddings endpoint whose vectors say which of a few topics a text is about."""

import re
import zlib
from collections import deque

from .server import LoopbackServer
from .steps import http_error, json_body

EMBEDDING_KEY = "sk-embed-5d0c92e7a1b8"
TOPICS = ({"car", "automobile", "vehicle"}, {"doctor", "physician"})


def vector_of(text):
    """As with many real models, all vectors share a direction: unrelated texts have a cosine of about 0.75."""
    words = set(re.findall(r"\w+", text.lower()))
    vector = [1.75, *(float(bool(words & topic)) for topic in TOPICS), *[0.0] * 61]
    if not any(vector[1:]):
        for word in words:
            vector[3 + zlib.crc32(word.encode()) % 61] += len(words) ** -0.5
    return vector


def embed(request):
    texts = request.json["input"]
    data = [{"index": index, "embedding": vector_of(text)} for index, text in enumerate(texts)]
    return json_body({"data": data[::-1], "usage": {"prompt_tokens": 100 * len(texts)}})


class Embeddings(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.url = f"{self.origin}/v1/embeddings"
        self._queue = deque()

    @property
    def texts(self):
        return [text for request in self.requests for text in request.json["input"]]

    def script(self, *steps):
        self._queue.extend(steps)

    def choose(self, request):
        key = request.headers.get("authorization", "").removeprefix("Bearer ")
        if key != EMBEDDING_KEY:
            return http_error(401, f"Incorrect API key provided: {key}.")
        if request.path != "/v1/embeddings" or not (request.json["model"] and all(request.json["input"])):
            self.problems.append(f"400 {request}")
        return self._queue.popleft() if self._queue else embed
