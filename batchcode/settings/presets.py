"""Lists the known providers with their URLs, key variables and protocol quirks."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from batchcode.failure import Failure
from batchcode.settings.protocols import PROTOCOLS, protocol_at

_NO_SAMPLING = {"temperature": None, "top_p": None}
_LOCAL = {"auth": "none", "parallel": 2, "request_timeout_seconds": 600, **_NO_SAMPLING}


class Preset(NamedTuple):
    """A Preset holds one provider's default URL and settings, and the quirks of its API."""

    url: str  # only a path where the host is the user's own
    key_variable: str = ""
    defaults: Mapping[str, object] = _NO_SAMPLING  # for a new profile
    output_cap: str = "max_tokens"  # Chat Completions' name for max_output_tokens
    call_ids: str = r"(?s).{1,40}"  # the IDs that it accepts in Chat Completions; others are replaced
    thinking_switch: bool = False  # takes `thinking`, and wants reasoning_content on every assistant message
    stream_options: bool = True  # has to be asked for a stream's usage, and allows it
    key_header: str = ""  # where the key goes, if not where the protocol has it
    reply_after_results: bool = False  # refuses a user message straight after a tool result
    anthropic_path: str = ""  # where it serves Anthropic Messages, if not beside its usual protocol
    foreign_call_fields: Mapping[
        str, object
    ] = {}  # fields that it requires on calls that another provider made


PRESETS = {
    "deepseek": Preset(
        "https://api.deepseek.com/v1/chat/completions",
        "DEEPSEEK_API_KEY",
        {},
        call_ids=r"(?s).+",
        thinking_switch=True,
        anthropic_path="/anthropic/v1",
    ),
    "openai": Preset(
        "https://api.openai.com/v1/responses", "OPENAI_API_KEY", output_cap="max_completion_tokens"
    ),
    "anthropic": Preset("https://api.anthropic.com/v1/messages", "ANTHROPIC_API_KEY"),
    "gemini": Preset(
        "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions",
        "GEMINI_API_KEY",
        call_ids=r"(?s).+",
        foreign_call_fields={
            "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
        },
    ),
    "openrouter": Preset(
        "https://openrouter.ai/api/v1/chat/completions", "OPENROUTER_API_KEY", key_header="Authorization"
    ),
    "groq": Preset(
        "https://api.groq.com/openai/v1/chat/completions", "GROQ_API_KEY", output_cap="max_completion_tokens"
    ),
    "mistral": Preset(
        "https://api.mistral.ai/v1/chat/completions",
        "MISTRAL_API_KEY",
        call_ids=r"[A-Za-z0-9]{9}",
        stream_options=False,
        reply_after_results=True,
    ),
    "azure": Preset(
        "/openai/v1/chat/completions",
        "AZURE_OPENAI_API_KEY",
        output_cap="max_completion_tokens",
        key_header="api-key",
    ),
    "ollama": Preset("http://localhost:11434/v1/chat/completions", defaults=_LOCAL),
    "llamacpp": Preset("http://localhost:8080/v1/chat/completions", defaults=_LOCAL),
    "vllm": Preset("http://localhost:8000/v1/chat/completions", defaults={**_LOCAL, "parallel": 4}),
}


def provider_at(host: str) -> str:
    """Returns the provider that `auto` means for a host."""
    known = (name for name, preset in PRESETS.items() if preset.url.startswith(f"https://{host}/"))
    return next(known, "azure" if host.endswith(".openai.azure.com") else "openai")


def profile_from(name: str, given: Mapping[str, object]) -> dict[str, object]:
    """Returns a new profile from a preset and the `given` overrides, whose url may be a base URL."""
    preset = PRESETS[name]
    key: dict[str, object] = {"api_key_env": preset.key_variable} if preset.key_variable else {}
    if given.get("api_key") or given.get("api_key_env"):
        key["auth"] = "auto"
    url = _full_url(preset, str(given.get("url", "")), str(given.get("protocol", "auto")))
    return {"provider": name, "api_key": "", **preset.defaults, **key, **given, "url": url}


def _full_url(preset: Preset, base: str, protocol: str) -> str:
    if protocol_at(base) or base.partition("?")[0].rstrip("/").endswith("/embeddings"):
        return base
    usual = protocol_at(preset.url) or "chat"
    home = preset.url.removesuffix(PROTOCOLS[usual].path)
    if not base and home.startswith("/"):
        cause = "This preset has no host of its own."
        raise Failure("MISSING_CONFIG_FIELD", cause, "Give --url=https://HOST.")
    protocol, folder = protocol if protocol in PROTOCOLS else usual, urlsplit(home).path
    start, mark, query = (base or home.removesuffix(folder)).partition("?")
    start = start.rstrip("/")
    if protocol == "anthropic":
        folder = preset.anthropic_path or folder
    host = "/".join(start.split("/")[:3])
    if f"{host}{folder}/".startswith(f"{start}/"):  # the host alone, or with part of the usual path
        start = host + folder
    elif protocol == "anthropic" and not start.endswith("/v1"):
        start += "/v1"
    return f"{start}{PROTOCOLS[protocol].path}{mark}{query}"
