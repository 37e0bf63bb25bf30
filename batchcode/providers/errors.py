"""Decides what to do about a provider's error, by its status, its codes and its own words."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from batchcode import codec
from batchcode.net.fault import Fault, Remedy, remedy_for, retry_after
from batchcode.providers.error_body import ErrorBody, read_error
from batchcode.providers.lenient import as_arguments, as_count
from batchcode.settings.merge import Effective

_RESUME = "Resume later"
_NEXT_STEPS = {
    Remedy.RETRY: f"{_RESUME}, or raise --http-retries.",
    Remedy.SLOW_DOWN: f"{_RESUME}, lower --parallel or raise --http-retries.",
    Remedy.TELL_MODEL: "Simplify the task's schema or tools, or resume with another model.",
    Remedy.SHORTEN: "Shorten the input, or use a model with a larger context.",
    Remedy.FAIL_TASK: "Check the settings that it names.",
}
_REFUSED_AGAIN = "The same request would be refused again: reword the task, or use another model."
_THROTTLED = r"rate.?limit|overloaded|slow_down|too many requests|capacity|resource_exhausted"
_TOO_LONG = (
    r"max(imum)? (context|input) (length|size|limit)|context_length_exceeded|exceeds? (the )?context (window|limit)"
    r"|(prompt|input) (is )?too long|input tokens? exceeds? the (configured )?limit|input token count .{0,20}exceeds"
    r"|reduce the length of the messages|exceeds the available context size|context size has been exceeded"
    r"|longer than the (model's context|maximum model) length|exceeds the maximum number of tokens"
    r"|too many input tokens"
    r"|current length is [0-9]+ while limit is|request payload size exceeds"
)
_SIZES = {
    "window": r"(?:context|input|model) length (?:is |of )#|context length \(#|> # maximum|context size \(#"
    r"|# maximum context length"
    r"|tokens allowed \(#|context window of #|limit of # tokens|context limit: [0-9]+ \+ [0-9]+ > #|limit (?:is )?#",
    "counted": r"# (?:in the messages|of text input|input tokens)|resulted in # tokens|too long: # tokens|token count \(#"
    r"|(?:request|input|input length) \(# tokens|prompt \(length #|contains # tokens"
    r"|context limit: #|current length is #|limit [0-9]+, requested #",
    "reply": r"# in the (?:completion|output)|# output tokens|is too large: #|context limit: [0-9]+ \+ #",
}
_CAP = r"max_?(completion_|output_)?_?tokens|output tokens"
_OUT_OF_CREDIT = (
    r"credit balance is too low|reached your specified (\w+ )?api usage limits|prepayment credits are depleted"
    r"|exceeded its monthly spending cap|key limit exceeded|insufficient (balance|credits)"
)
_WAIT = (
    r"(?:try again in|retry (?:after|in)) (?:([0-9]{1,4})h)?(?:([0-9]{1,4})m)?([0-9]{1,9}(?:\.[0-9]+)?) ?s"
)
_CONTEXT_CHARS = 12
# What follows a colon may be a quotation, unless it is a gateway's name for the error that comes before it.
_AT_THE_START = r"^(?:[\w.]+(?:error|exception): )*"
_BEFORE_A_COLON = rf"{_AT_THE_START}[^:\n]*?\b"


class _Rule(NamedTuple):
    """Gives its remedy to an error that has one of these statuses, or these codes or words."""

    remedy: Remedy
    codes: str = "(?!)"
    words: str = "(?!)"
    statuses: tuple[int, ...] = ()
    next_step: str = ""
    is_never_throttling: bool = False  # messages about rate limits can have its words too
    needs_refusal: bool = False  # beside a status that says to try again, only a whole code counts
    is_final: bool = False  # whatever the server advises
    names_key: bool = False  # its next step is to say where the key came from


# The first that fits decides. Those whose messages quote a row or the model come first.
_RULES = (
    _Rule(
        Remedy.TELL_MODEL,
        r"tool_use_failed|output_parse_failed|json_validate_failed",
        r"^(error parsing tool call|failed to parse (input at pos|tool call arguments)|the model produced output"
        r"|tool call validation failed|failed to call a function)",
    ),
    _Rule(
        Remedy.FAIL_TASK,
        r"policy|content_filter|safety|moderation|invalid_prompt|refusal|data_inspection_failed",
        _BEFORE_A_COLON
        + r"(?P<core>requires moderation|was flagged|content (management )?policy|usage polic)",
        next_step=_REFUSED_AGAIN,
        needs_refusal=True,
        is_final=True,
    ),
    _Rule(Remedy.SLOW_DOWN, "in_flight_budget_exhausted", "in_flight_budget_exhausted"),
    _Rule(
        Remedy.SHORTEN,
        r"context_length_exceeded|exceed_context_size|(request|payload)_too_large",
        statuses=(413,),
    ),
    _Rule(
        Remedy.FAIL_TASK,
        words=r"^request too large",
        next_step="No wait helps a request that is over the account's allowance: set --context-limit below that.",
    ),
    _Rule(Remedy.SHORTEN, words=_TOO_LONG, is_never_throttling=True),
    _Rule(
        Remedy.STOP_ENDPOINT,
        r"insufficient_quota|credit_balance|billing_(not_active|error)|_spend_limit_|usage_limit_exceeded|payment_required",
        rf"{_BEFORE_A_COLON}(?P<core>{_OUT_OF_CREDIT})",
        (402,),
        "Add credit to the account, or raise its spending limit. Then resume.",
    ),
    _Rule(
        Remedy.STOP_ENDPOINT,
        r"invalid_api_key|api_key_invalid|authentication|unauthenticated",
        r"^(api key not valid|please pass a valid api key|incorrect api key)",
        (401,),
        "Check the key: api_key, or the variable that api_key_env names.",
        needs_refusal=True,
        names_key=True,
    ),
    _Rule(
        Remedy.STOP_ENDPOINT,
        r"model_not_found|invalid_model|unknown_model|deploymentnotfound",
        r"^(model not exist|(invalid|unknown) model( name)?(:| …| passed|\.?$)|(the )?supported api model names)"
        rf"|{_AT_THE_START}(the )?(?P<core>model\W+(\S+\W+)?(does not exist|not found)|\S+ is not a valid model id)",
        (404,),
        "Check --model, and that --url is the endpoint's full path.",
        needs_refusal=True,
    ),
    _Rule(
        Remedy.STOP_ENDPOINT,
        words=r"^function tools with reasoning_effort are not supported",
        next_step="Set --url to the provider's /responses path, or pass --reasoning-effort=none.",
    ),
    _Rule(
        Remedy.STOP_ENDPOINT,
        statuses=tuple(range(300, 400)),
        next_step="Redirects are not followed: set --url to the final address.",
    ),
    _Rule(Remedy.FAIL_TASK, statuses=(403,), next_step="Check that the key may use this model, from here."),
)
_DAILY = _Rule(
    Remedy.STOP_ENDPOINT,
    "perday",
    r"^(?!.*\b(minute|try again in [0-9.]+m?s)).*?(?P<core>per.day|daily (quota|limit))",
    next_step="The day's quota is spent. Resume when it is renewed, or with another model.",
)


class Sent(NamedTuple):
    """Holds a request and the settings that it was made with, against which its error is read."""

    effective: Effective
    body: bytes = b""

    def quotes(self, found: re.Match[str], reach: int) -> bool:
        """Says whether these words of an error, with `reach` characters on one side, are in the request."""
        (start, end), text = found.span("core" if found.groupdict().get("core") else 0), found.string
        sent = _words(re.sub(r"\\[nrt]", " ", self.body.decode(errors="replace").lower()))
        parts = text[max(0, start - reach) : end], text[start : end + reach]
        # An ellipsis stands for what the error had in quotes.
        patterns = (".{0,200}".join(map(_words, part.split("…"))) for part in parts)
        return any(re.search(pattern, sent) for pattern in patterns)


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text))


def _fits(rule: _Rule, status: int, error: ErrorBody, words: str, sent: Sent) -> bool:
    if rule.needs_refusal and (status == 429 or status >= 500):
        return bool(re.search(rf"\b({rule.codes})\b", error.codes))
    if status in rule.statuses or re.search(rule.codes, error.codes):
        return True
    if rule.is_never_throttling and (status == 429 or re.search(_THROTTLED, f"{error.codes} {words}")):
        return False
    # A stop skips other tasks, so words that the request holds at all cannot bring one about.
    reach = 0 if rule.remedy is Remedy.STOP_ENDPOINT else _CONTEXT_CHARS
    return any(not sent.quotes(found, reach) for found in re.finditer(rule.words, words, re.MULTILINE))


def _rule_for(status: int, error: ErrorBody, sent: Sent) -> _Rule:
    words = error.own_words()
    if rule := next((rule for rule in _RULES if _fits(rule, status, error, words, sent)), None):
        return rule
    if status != 200:
        return _Rule(remedy_for(status, sent.effective.preset.busy_statuses))
    if re.search(_THROTTLED, f"{error.codes} {words}"):
        return _Rule(Remedy.SLOW_DOWN)
    is_final = re.search(r"invalid_|image|unprocessable|permission|data_residency", error.codes)
    return _Rule(Remedy.FAIL_TASK if is_final else Remedy.RETRY)


def _advised(rule: _Rule, should_retry: str | None) -> _Rule:
    """Applies the header x-should-retry."""
    if should_retry == "false" and rule.remedy in (Remedy.RETRY, Remedy.SLOW_DOWN):
        return _Rule(Remedy.FAIL_TASK)
    is_overruled = should_retry == "true" and rule.remedy is Remedy.FAIL_TASK and not rule.is_final
    return _Rule(Remedy.RETRY) if is_overruled else rule


def _sizes(error: ErrorBody) -> dict[str, int]:
    """Returns the token counts that an overflow error states: `window`, `counted` input and `reply`."""
    words = re.sub(r"(?<=[0-9]),(?=[0-9]{3})", "", error.own_words()).replace("\\u003e", ">")
    found = {name: re.search(form.replace("#", "([0-9]{1,9})"), words) for name, form in _SIZES.items()}
    sizes = {"window": as_count(error.first("n_ctx")), "counted": as_count(error.first("n_prompt_tokens"))}
    sizes |= {name: int(match[match.lastindex or 0]) for name, match in found.items() if match}
    return {name: size for name, size in sizes.items() if size > 1}


def _stated_wait(error: ErrorBody, sent: Sent) -> float | None:
    """Returns the wait in a field of the error, or else one of a second or more in its words."""
    if stated := error.first(*sent.effective.preset.wait_keys):
        return retry_after({"retry-after": str(stated).removesuffix("s")})
    if not (found := re.search(_WAIT, error.own_words())) or sent.quotes(found, 0):
        return None
    hours, minutes, seconds = map(float, found.groups(0))
    return wait if (wait := (hours * 60 + minutes) * 60 + seconds) >= 1 else None


def _fault(code: str, status: int, error: ErrorBody, sent: Sent, headers: Mapping[str, str]) -> Fault:
    """Returns the Fault for an error, with the provider's messages as its cause."""
    rule, wait = _rule_for(status, error, sent), retry_after(headers)
    # A wait in the body is no guide here: one of a minute comes with a quota that lasts until midnight.
    if (
        rule.remedy is Remedy.SLOW_DOWN
        and wait is None
        and _fits(_DAILY, status, error, error.own_words(), sent)
    ):
        rule = _DAILY
    rule = _advised(rule, headers.get("x-should-retry"))
    remedy, next_step = rule.remedy, (rule.names_key and sent.effective.key_advice) or rule.next_step
    wait = _stated_wait(error, sent) if wait is None else wait
    fault = Fault(code, " ".join(error.messages[:3]), next_step or _NEXT_STEPS[remedy], remedy, wait)
    fault.generation = as_arguments(error.first("failed_generation"))
    refused = f"{error.first('param', 'loc')} {error.messages[:3]}".lower() * (remedy is Remedy.FAIL_TASK)
    fault.may_be_cap = remedy is Remedy.SHORTEN or bool(re.search(_CAP, refused))
    if re.search("prompt_cache_breakpoint|cache_control", refused) and not next_step:
        fault.may_be_cache_mark, fault.next_step = True, "If it refuses cache marks, pass --cache-marks=none."
    fault.where.update(_sizes(error) if remedy is Remedy.SHORTEN else {})
    return fault


def http_fault(status: int, headers: Mapping[str, str], body: bytes, sent: Sent) -> Fault:
    fault = _fault("API_HTTP_ERROR", status, read_error(body), sent, headers)
    said = fault.cause or body.decode(errors="replace") or "(no message)"
    fault.cause, fault.where = (
        f"The provider answered {status}: {said}",
        {"http_status": status, **fault.where},
    )
    return fault


def reported_fault(event: dict[str, Any], sent: Sent) -> Fault:
    """Returns the Fault for an error that the provider sent in the body of an HTTP 200 response."""
    reported = {"error": event["error"]} if event.get("error") else event
    error = read_error(reported)
    stated = (as_count(each.get(key)) for each in error.objects for key in ("code", "status_code", "status"))
    # A 404 or a redirect here is about some other server, such as a router's provider.
    status = next((each for each in stated if 400 <= each < 600 and each != 404), 200)
    fault = _fault("API_PROTOCOL_ERROR", status, error, sent, {})
    fault.cause = f"The provider reported an error in its reply: {fault.cause or codec.compact(reported)}"
    return fault


def stop_fault(reason: str) -> Fault | None:
    """Returns the Fault that a finish reason amounts to, if asking again can help."""
    if reason in ("model_context_window_exceeded", "model_length"):
        remedy = Remedy.SHORTEN
    elif re.search(r"malformed_|unexpected_tool_call|schema_enforcement_failed", reason):
        remedy = Remedy.TELL_MODEL
    elif reason in ("error", "aborted", "insufficient_system_resource"):
        remedy = Remedy.RETRY
    else:
        return None
    return Fault(
        "MODEL_INCOMPLETE", f"The provider gave up on the reply: {reason}.", _NEXT_STEPS[remedy], remedy
    )
