"""The model profiles as scripts name them: `provider/modelId`."""

from __future__ import annotations

from typing import NamedTuple
from urllib.parse import urlsplit

from batchcode.failure import Failure, did_you_mean
from batchcode.home import Home
from batchcode.settings.presets import protocol_at, provider_at
from batchcode.settings.profiles import Change, Profiles
from batchcode.settings.table import Settings

LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
# The levels that a provider or protocol does not have, and the nearest that it does.
_NEAREST = {
    "deepseek": {"off": "auto", "minimal": "low", "medium": "high", "xhigh": "high"},
    "anthropic": {"off": "auto", "minimal": "low"},
    "openai": {"off": "none", "max": "xhigh"},
    "other": {"off": "none", "minimal": "low", "xhigh": "high", "max": "high"},
}


def provider_of(settings: Settings) -> str:
    try:
        return (
            provider_at(urlsplit(settings.url).hostname or "")
            if settings.provider == "auto"
            else settings.provider
        )
    except ValueError:
        return "openai"  # the pre-check reports the URL


def thinking_change(level: str, settings: Settings) -> Change:
    protocol = protocol_at(settings.url) if settings.protocol == "auto" else settings.protocol
    provider = provider_of(settings)
    family = (
        "anthropic"
        if protocol == "anthropic"
        else "openai"
        if provider in ("azure", "openrouter")
        else provider
    )
    effort = _NEAREST.get(family, _NEAREST["other"]).get(level, level)
    return Change({"thinking": "disabled" if level == "off" else "enabled", "reasoning_effort": effort})


class Model(NamedTuple):
    profile: str
    provider: str
    settings: Settings

    @property
    def id(self) -> str:
        return f"{self.provider}/{self.settings.model}"

    def public(self) -> dict[str, object]:
        settings = self.settings
        reasons = settings.thinking != "disabled" and settings.reasoning_effort != "none"
        about = {
            "display_name": self.profile,
            "context_window": settings.context_window,
            "reasoning": reasons,
        }
        return {"id": self.id, "provider": self.provider, "model_id": settings.model, **about}


class Catalog:
    def __init__(self, home: Home, default: str | None) -> None:
        """`default` is the profile whose provider is preferred; None is the startup one."""
        profiles = Profiles(home)
        self._default = default or profiles.default()
        names = profiles.names() or list(
            filter(None, [self._default])
        )  # a dry run's new home has no files yet
        loaded = ((name, Settings(profiles.load(name).values)) for name in names)
        self.models = [Model(name, provider_of(settings), settings) for name, settings in loaded]

    def resolve(self, query: object) -> Model:
        if not isinstance(query, str) or not (wanted := query.strip()):
            raise Failure("SCRIPT_ERROR", "Model query must be a non-empty string.")
        exact = [
            model for model in self.models if wanted in (model.id, f"{model.profile}/{model.settings.model}")
        ]
        enabled = [
            model
            for model in exact or self.models
            if not model.settings.disabled and (exact or model.settings.model == wanted)
        ]
        if exact and not enabled:
            raise _disabled(wanted, exact[0])
        if not enabled:
            hint = did_you_mean(wanted, (name for model in self.models for name in (model.id, model.profile)))
            raise Failure(
                "SCRIPT_ERROR", f"No available model matches: {wanted}.", f"{hint}See `batchcode gconf list`."
            )
        preferred = next((model.provider for model in self.models if model.profile == self._default), None)
        return min(
            enabled,
            key=lambda model: (model.provider != preferred, model.provider, model.profile != self._default),
        )

    def select(self, name: str) -> Model:
        """A profile's name, or what `resolve` takes."""
        model = next((model for model in self.models if model.profile == name.strip()), None)
        if model and model.settings.disabled:
            raise _disabled(name, model)
        return model or self.resolve(name)


def _disabled(query: str, model: Model) -> Failure:
    return Failure(
        "SCRIPT_ERROR",
        f"Model is disabled: {query}.",
        f"Run `batchcode gconf set {model.profile} --disabled=false`.",
    )
