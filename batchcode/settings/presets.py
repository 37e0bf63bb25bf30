"""What differs between providers, as data."""

from __future__ import annotations

from typing import NamedTuple


class Preset(NamedTuple):
    url: str
    key_variable: str = ""
    output_cap: str = "max_tokens"  # Chat Completions' name for max_output_tokens
    call_ids: str = r"(?s).{1,40}"  # the IDs that it takes in Chat Completions; others get a stand-in
    thinking_switch: bool = False  # takes `thinking`, and wants reasoning_content on every assistant message


PRESETS = {
    "deepseek": Preset(
        "https://api.deepseek.com/v1/chat/completions",
        "DEEPSEEK_API_KEY",
        call_ids=r"(?s).+",
        thinking_switch=True,
    ),
    "openai": Preset("https://api.openai.com/v1/responses", "OPENAI_API_KEY", "max_completion_tokens"),
}


def provider_at(host: str) -> str:
    """The provider that `auto` means for a host."""
    known = (name for name, preset in PRESETS.items() if preset.url.startswith(f"https://{host}/"))
    return next(known, "openai")
