"""Lists the model profiles under the names that scripts use: `provider/modelId`."""

from typing import NamedTuple
from urllib.parse import urlsplit

from batchcode.failure import Failure, did_you_mean
from batchcode.home import Home
from batchcode.settings.presets import provider_at
from batchcode.settings.profiles import Change, Profiles
from batchcode.settings.protocols import protocol_at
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
        is_auto = settings.provider == "auto"
        return provider_at(urlsplit(settings.url).hostname or "") if is_auto else settings.provider
    except ValueError:
        return "openai"  # the pre-check reports the URL


def thinking_change(level: str, settings: Settings) -> Change:
    protocol = protocol_at(settings.url) if settings.protocol == "auto" else settings.protocol
    provider = provider_of(settings)
    vendor = "openai" if provider in ("azure", "openrouter") else provider
    family = "anthropic" if protocol == "anthropic" else vendor
    effort = _NEAREST.get(family, _NEAREST["other"]).get(level, level)
    return Change({"thinking": "disabled" if level == "off" else "enabled", "reasoning_effort": effort})


class Model(NamedTuple):
    """Describes one profile's model to a script."""

    id: str  # provider/modelId, or profile/modelId if another profile answers to that
    profile: str
    provider: str
    settings: Settings

    def public(self) -> dict[str, object]:
        settings = self.settings
        reasons = settings.thinking != "disabled" and settings.reasoning_effort != "none"
        window = settings.context_window
        about = {"display_name": self.profile, "context_window": window, "reasoning": reasons}
        return {"id": self.id, "provider": self.provider, "model_id": settings.model, **about}


class Catalog:
    """Finds the profile that a script's model name means."""

    def __init__(self, home: Home, default: str | None) -> None:
        """`default` is the profile whose provider is preferred; None is the startup one."""
        profiles = Profiles(home)
        self._default = default or profiles.default()
        # A dry run's new home has no files yet.
        names = profiles.names() or list(filter(None, [self._default]))
        loaded = ((name, Settings(profiles.load(name).values)) for name in names)
        unnamed = [Model("", name, provider_of(settings), settings) for name, settings in loaded]
        # Two profiles may serve one model from different hosts, and an ID must lead back to its own.
        by_id: dict[str, Model] = {}
        for model in sorted(unnamed, key=self._precedence):
            usual = f"{model.provider}/{model.settings.model}"
            own = f"{model.profile}/{model.settings.model}" if usual in by_id else usual
            by_id[own] = model._replace(id=own)
        self.models = sorted(by_id.values(), key=lambda model: model.profile)

    def _precedence(self, model: Model) -> tuple[bool, ...]:
        return model.profile != model.provider, model.settings.disabled, model.profile != self._default

    def id_of(self, settings: Settings) -> str:
        """Returns the ID of a session's model."""
        used = (settings.modelconf, settings.model)
        known = (model.id for model in self.models if (model.profile, model.settings.model) == used)
        return next(known, f"{provider_of(settings)}/{settings.model}")

    def resolve(self, query: object) -> Model:
        if not isinstance(query, str) or not (wanted := query.strip()):
            raise Failure("SCRIPT_ERROR", "Model query must be a non-empty string.")
        exact = [model for model in self.models if model.id == wanted]
        exact += (model for model in self.models if f"{model.profile}/{model.settings.model}" == wanted)
        if exact:
            return _usable(exact[0], wanted)
        named = (model for model in self.models if model.settings.model == wanted)
        enabled = [model for model in named if not model.settings.disabled]
        if not enabled:
            hint = did_you_mean(wanted, (name for model in self.models for name in (model.id, model.profile)))
            cause = f"No available model matches: {wanted}."
            raise Failure("SCRIPT_ERROR", cause, f"{hint}See `batchcode gconf list`.")
        preferred = next((model.provider for model in self.models if model.profile == self._default), None)
        default = self._default
        return min(enabled, key=lambda it: (it.provider != preferred, it.provider, it.profile != default))

    def select(self, name: str) -> Model:
        """Finds a model by its profile's name, or by what `resolve` takes."""
        model = next((model for model in self.models if model.profile == name.strip()), None)
        return _usable(model, name) if model else self.resolve(name)


def _usable(model: Model, query: str) -> Model:
    if not model.settings.disabled:
        return model
    hint = f"Run `batchcode gconf set {model.profile} --disabled=false`."
    raise Failure("SCRIPT_ERROR", f"Model is disabled: {query}.", hint)
