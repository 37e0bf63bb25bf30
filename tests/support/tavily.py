"""Tavily's search and extract endpoints. It fetches nothing: results are made from the request."""

from collections import deque

from .server import LoopbackServer
from .steps import HttpError, http_error, json_body

SEARCH_KEY = "tvly-mock-3e8a61d0f4b7"


class Tavily(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.search_url = f"{self.origin}/search"
        self.extract_url = f"{self.origin}/extract"
        self.keys = {SEARCH_KEY}  # add None for the keyless mode
        self._queue = deque()

    def script(self, *steps):
        self._queue.extend(steps)

    def choose(self, request):
        route = {"/search": search, "/extract": extract}.get(request.path)
        if route is None or request.method != "POST":
            return http_error(404, "Not found.")
        key = request.headers.get("authorization", "").removeprefix("Bearer ") or None
        if key not in self.keys:
            return http_error(401, f"Unauthorized: invalid API key {key}.")
        if not isinstance(request.json, dict):
            return http_error(400, "The body is not a JSON object.")
        return self._queue.popleft() if self._queue else route

    def shape(self, step, request):
        if isinstance(step, HttpError):
            return json_body({"detail": {"error": step.message}}, status=step.status, headers=step.headers)
        return super().shape(step, request)


def search(request):
    query = request.json.get("query")
    if not isinstance(query, str) or not 0 < len(query) <= 400:
        return http_error(400, "query must have 1 to 400 characters.")
    result = {
        "title": f"About {query}",
        "url": "https://example.com/1",
        "content": f"On {query}.",
        "score": 0.9,
    }
    answer = f"In short: {query}" if request.json.get("include_answer") else None
    return json_body(
        {"query": query, "answer": answer, "images": [], "results": [result], "response_time": 0.1}
    )


def extract(request):
    urls = request.json.get("urls")
    urls = [urls] if isinstance(urls, str) else urls
    if not isinstance(urls, list) or not 0 < len(urls) <= 20:
        return http_error(400, "urls must hold 1 to 20 addresses.")
    results = [{"url": url, "raw_content": f"Text of {url}"} for url in urls]
    return json_body({"results": results, "failed_results": [], "response_time": 0.1})
