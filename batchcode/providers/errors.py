"""Turns a provider's error response into a Fault with a remedy and a next step for the user."""

import re
from collections.abc import Mapping
from typing import Any

from batchcode import codec
from batchcode.net.fault import Fault, Remedy, remedy_for, retry_after
from batchcode.providers.wire import as_count, as_list, as_object, as_text

_OUT_OF_MONEY = (
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|_spend_limit_|usage_limit_exceeded"
    r"|credit balance is too low|reached your specified (\w+ )?api usage limits|billing_error"
)
_BAD_KEY = r"invalid_api_key|api_key_invalid|api key not valid|authentication_error"
_UNKNOWN_MODEL = (
    r"model_not_found|model not exist|(invalid|unknown) model\b|not a valid model|supported api model names"
    r"|model\W+\S+\W+(does not exist|not found)"
)
_TOO_LONG = (
    r"maximum context length|context_length_exceeded|exceeds the context window|prompt is too long"
    r"|input token exceed the limit|input token count .{0,20}exceeds|reduce the length of the messages"
    r"|exceeds the available context size|exceed_context_size_error|max_tokens\W+exceed context limit"
)
_SIZES = {
    "window": r"context length (?:is|of) #|> # maximum|# maximum context length|context size \(#|n_ctx\W+#"
    r"|tokens allowed \(#|context window of #|limit of # tokens|context limit: [0-9]+ \+ [0-9]+ > #",
    "counted": r"# (?:in the messages|of text input|input tokens)|resulted in # tokens|too long: # tokens|token count \(#"
    r"|request \(# tokens|n_prompt_tokens\W+#|contains # tokens|context limit: #",
    "reply": r"# in the (?:completion|output)|# output tokens|is too large: #|context limit: [0-9]+ \+ #",
}
_THROTTLED = r"rate.?limit|overloaded|slow_down|too many requests|in_flight_budget_exhausted"
_NEXT_STEPS = {
    Remedy.RETRY: "Try again later, or raise --http-retries.",
    Remedy.SLOW_DOWN: "Try again later, lower --parallel or raise --http-retries.",
    Remedy.SHORTEN: "Shorten the input, or use a model with a larger context.",
    Remedy.FAIL_TASK: "Check the settings that it names.",
}


def _message_of(document: Any) -> str:
    outer = as_object(next(iter(as_list(document)), None))  # Gemini wraps its error in an array
    for error in (outer.get("error"), outer.get("detail"), outer):
        if text := as_text(error) or as_text(as_object(error).get("message")):
            return text
    return ""


def _classify(status: int, error_text: str) -> tuple[Remedy, str]:
    if status != 429 and re.search(_TOO_LONG, error_text) and not re.search(_THROTTLED, error_text):
        return Remedy.SHORTEN, ""
    is_unpaid = status == 402 and "in_flight_budget_exhausted" not in error_text
    if is_unpaid or re.search(_OUT_OF_MONEY, error_text):
        return Remedy.STOP_ENDPOINT, "Add credit to the account, or raise its spending limit."
    if status == 401 or re.search(_BAD_KEY, error_text):
        return Remedy.STOP_ENDPOINT, "Check the key: api_key, or the variable that api_key_env names."
    if status == 404 or (status < 429 and re.search(_UNKNOWN_MODEL, error_text)):
        return Remedy.STOP_ENDPOINT, "Check --model, and that --url is the endpoint's full path."
    if 300 <= status < 400:
        return Remedy.STOP_ENDPOINT, "Redirects are not followed: set --url to the final address."
    if status in (200, 402) and re.search(_THROTTLED, error_text):
        return Remedy.SLOW_DOWN, ""
    return Remedy.RETRY if status == 200 else remedy_for(status), ""


def _sizes(error_text: str) -> dict[str, int]:
    """Returns the token counts that an overflow error states: `window`, `counted` input and `reply`."""
    error_text = re.sub(r"(?<=[0-9]),(?=[0-9]{3})", "", error_text).replace("\\u003e", ">")
    found = {name: re.search(form.replace("#", "([0-9]{1,9})"), error_text) for name, form in _SIZES.items()}
    sizes = {name: int(match[match.lastindex or 0]) for name, match in found.items() if match}
    return {name: size for name, size in sizes.items() if size > 1}


def http_fault(status: int, headers: Mapping[str, str], body: bytes) -> Fault:
    text = body.decode(errors="replace")
    try:
        message = _message_of(codec.parse_tolerantly(body))
    except ValueError:
        message = ""
    remedy, next_step = _classify(status, text[:8000].lower())
    advice = headers.get("x-should-retry")
    if advice == "false" and remedy in (Remedy.RETRY, Remedy.SLOW_DOWN):
        remedy = Remedy.FAIL_TASK
    elif advice == "true" and remedy is Remedy.FAIL_TASK:
        remedy = Remedy.RETRY
    cause = f"The provider answered {status}: {message or text or '(no message)'}"
    fault = Fault("API_HTTP_ERROR", cause, next_step or _NEXT_STEPS[remedy], remedy, retry_after(headers))
    fault.where["http_status"] = status
    if remedy is Remedy.SHORTEN:
        fault.where.update(_sizes(text[:8000].lower()))
    return fault


def reported_fault(event: Mapping[str, Any]) -> Fault:
    """Returns the Fault for an error that the provider sent in the body of an HTTP 200 response."""
    error_text = codec.compact(event.get("error") or event)
    status = as_count(as_object(event.get("error")).get("code"))
    remedy, next_step = _classify(status if status in (401, 402, 429) else 200, error_text[:8000].lower())
    cause = f"The provider reported an error in its reply: {_message_of(event) or error_text}"
    fault = Fault("API_PROTOCOL_ERROR", cause, next_step or _NEXT_STEPS[remedy], remedy)
    if remedy is Remedy.SHORTEN:
        fault.where.update(_sizes(error_text[:8000].lower()))
    return fault


def malformed(what: str) -> Fault:
    hint = "Check that --url is the endpoint's full path."
    return Fault("API_PROTOCOL_ERROR", f"The reply is malformed: {what}.", hint, Remedy.FAIL_TASK)
