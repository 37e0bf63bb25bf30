"""Run by check_sdks.sh. The SDKs parse the mock's replies strictly, and the mock takes back what they made of them."""

import itertools
import json
import sys

import anthropic
import openai
import support
from support import MODEL_KEY, Provider, Usage, call, calls, http_error

REPLY = calls(
    call("look", path="中.md"), call("look"), text="Té 🙂", reasoning="Hm.", usage=Usage(100, 60, 7)
)
EXPECTED = ("Té 🙂", [{"path": "中.md"}, {}], REPLY.usage)
ASK = {"role": "user", "content": "Look."}
SCHEMA = {"type": "object", "properties": {}}
OPTIONS = {"api_key": MODEL_KEY, "max_retries": 0, "_strict_response_validation": True}


def chat(origin, stream, history):
    api = openai.OpenAI(base_url=f"{origin}/v1", **OPTIONS).chat.completions
    request = {
        "model": "m",
        "messages": history,
        "tools": [{"type": "function", "function": {"name": "look", "parameters": SCHEMA}}],
    }
    if stream:
        with api.stream(**request, stream_options={"include_usage": True}) as events:
            reply = events.until_done().current_completion_snapshot
    else:
        reply = api.create(**request)
    message, usage = reply.choices[0].message, reply.usage
    history.append(message.model_dump(include={"role", "content", "tool_calls"}))
    history += [{"role": "tool", "tool_call_id": each.id, "content": "{}"} for each in message.tool_calls]
    counts = usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens
    return message.content, [json.loads(each.function.arguments) for each in message.tool_calls], counts


def responses(origin, stream, history):
    api = openai.OpenAI(base_url=f"{origin}/v1", **OPTIONS).responses
    request = {
        "model": "m",
        "input": history,
        "store": False,
        "tools": [{"type": "function", "name": "look", "parameters": SCHEMA, "strict": False}],
    }
    if stream:
        with api.stream(**request) as events:
            reply = [event.response for event in events if event.type == "response.completed"][-1]
    else:
        reply = api.create(**request)
    made, usage = [item for item in reply.output if item.type == "function_call"], reply.usage
    history += [item.model_dump(exclude_none=True) for item in reply.output]
    history += [{"type": "function_call_output", "call_id": each.call_id, "output": "{}"} for each in made]
    counts = usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens
    return reply.output_text, [json.loads(each.arguments) for each in made], counts


def messages(origin, stream, history):
    api = anthropic.Anthropic(base_url=origin, **OPTIONS).messages
    request = {
        "model": "m",
        "max_tokens": 99,
        "messages": history,
        "tools": [{"name": "look", "input_schema": SCHEMA}],
    }
    if stream:
        with api.stream(**request) as events:
            reply = events.get_final_message()
    else:
        reply = api.create(**request)
    made, usage = [block for block in reply.content if block.type == "tool_use"], reply.usage
    results = [{"type": "tool_result", "tool_use_id": each.id, "content": "{}"} for each in made]
    history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    sent = usage.input_tokens + usage.cache_creation_input_tokens + usage.cache_read_input_tokens
    text = "".join(block.text for block in reply.content if block.type == "text")
    return text, [each.input for each in made], (sent, usage.cache_read_input_tokens, usage.output_tokens)


def problems(provider, ask, stream):
    history = [ASK]
    for reply in (REPLY, REPLY._replace(reasoning=support.anthropic.REDACTED), REPLY):
        provider.script(reply)
        if (seen := ask(provider.origin, stream, history)) != EXPECTED:
            yield f"read {seen}"
    provider.script(http_error(429, "Slow down."))
    try:
        ask(provider.origin, stream, history)
        yield "a 429 passed"
    except (openai.RateLimitError, anthropic.RateLimitError) as error:
        if "Slow down." not in error.message:
            yield f"a 429 read as {error.message}"


def main():
    print(f"openai {openai.__version__}, anthropic {anthropic.__version__}")
    failed = 0
    for ask, stream in itertools.product((chat, responses, messages), (True, False)):
        provider = Provider()
        try:
            found = list(problems(provider, ask, stream))
        except (openai.APIError, anthropic.APIError) as error:
            found = [repr(error), repr(error.__cause__)]
        provider.stop()
        print("FAIL" if found else "ok  ", f"{ask.__name__}, stream={stream}", *found)
        failed += bool(found)
    print(f"{failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
