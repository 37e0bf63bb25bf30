"""Tries a provider, a key and a model together, and keeps them as the default profile once they have answered."""

import os
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from itertools import count
from typing import NamedTuple

from batchcode.context.exchange import plain_request
from batchcode.deadline import Deadline
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.net.fault import Fault
from batchcode.net.http import Client
from batchcode.providers.model import Attempt, adapter_for
from batchcode.providers.model_list import list_models
from batchcode.settings.habits import NO_SAMPLING
from batchcode.settings.merge import Effective, Resolver
from batchcode.settings.presets import PRESETS, full_url, profile_from
from batchcode.settings.profiles import Profiles, profile_name
from batchcode.settings.table import Settings
from batchcode.tools.toolbox import chosen_tools

OTHER = "other"  # any server that speaks one of the protocols
PROVIDERS = (*PRESETS, OTHER)
TRIAL = "Say hello in one short sentence."
_KEY_ADVICE = "Give a key that this server takes, with --api-key-stdin or --api-key-env."


def is_key_refused(failure: Failure) -> bool:
    return isinstance(failure, Fault) and failure.is_about_the_key


def lists_no_models(failure: Failure) -> bool:
    """Says whether an endpoint that has failed to list its models may answer all the same."""
    is_unsupported = failure.where.get("http_status") in (400, 403, 404, 405, 501)
    return failure.code == "API_PROTOCOL_ERROR" or (is_unsupported and not is_key_refused(failure))


def key_variable(provider: str) -> str:
    """Returns the provider's usual variable if it holds a key, and otherwise nothing."""
    name = PRESETS[provider].key_variable if provider in PRESETS else ""
    return name if name and os.environ.get(name, "").strip() else ""


def needs_key(provider: str) -> bool:
    return provider in PRESETS and bool(PRESETS[provider].key_variable)


def usual_url(provider: str) -> str:
    """Returns nothing if the provider has no address of its own."""
    return PRESETS[provider].url if provider in PRESETS and "//" in PRESETS[provider].url else ""


class Setup(NamedTuple):
    """Holds the answers so far."""

    provider: str
    given: Mapping[str, object]  # settings, among them the url, the key and the model

    def with_values(self, **values: object) -> "Setup":
        return self._replace(given={**self.given, **values})

    @property
    def profile(self) -> dict[str, object]:
        if self.provider != OTHER:
            return profile_from(self.provider, self.given)
        has_key = self.given.get("api_key") or self.given.get("api_key_env")
        url = full_url(PRESETS["vllm"], self.given)  # whose paths are the usual ones
        return {"api_key": "", "auth": "auto" if has_key else "none", **NO_SAMPLING, **self.given, "url": url}

    def effective(self, home: Home) -> Effective:
        values = Settings.from_caller({"model": "unchosen", **self.profile})
        chosen_tools(effective := Resolver(home).check_unsaved(self.provider, values))  # refuses unknown ones
        return effective._replace(key_advice=_KEY_ADVICE)

    def models(self, home: Home) -> list[str]:
        with closing(Client()) as client:
            return list_models(self.effective(home), client)

    def try_out(self, home: Home, on_text: Callable[[str], None]) -> None:
        """Asks for one short reply, and gives `on_text` all of it so far. Raises Failure unless it comes whole."""
        effective = self.effective(home)
        adapter = adapter_for(effective)
        attempt = Attempt(adapter, adapter.body(plain_request("", TRIAL)))
        with closing(Client()) as client:
            deadline = Deadline(effective.settings.task_timeout_seconds)
            reply = attempt.run(client, deadline, lambda: on_text(attempt.reader.text_so_far()))
        on_text(reply.text)
        if reply.cut:
            raise Failure(
                "MODEL_INCOMPLETE", f"The model stopped before the end: {reply.cut[:80]}.", "Try another."
            )
        if not reply.text.strip():
            raise Failure("EMPTY_ANSWER", "The model gave an empty reply.", "Try another.")

    def save(self, home: Home, name: str | None) -> str:
        """Makes it the default profile, and returns its name. No profile is ever replaced."""
        profiles, wanted = Profiles(home), Settings(Settings.from_caller(self.profile)).values()
        numbered = (self.provider + f"-{number}" * (number > 1) for number in count(1))
        name = name or next(
            each for each in numbered if each not in profiles.names() or _holds(profiles, each, wanted)
        )
        if not _holds(profiles, name, wanted):
            profiles.add(name, wanted)
        profiles.make_default(name)
        return name


def _holds(profiles: Profiles, name: str, values: Mapping[str, object]) -> bool:
    with suppress(Failure):
        return profiles.read(name) == values
    return False


def free_name(home: Home, given: str) -> str:
    """Checks a name before anything is asked or paid for."""
    if (name := profile_name(given)) in Profiles(home).names():
        hint = f"Choose another --name, or change that one with `batchcode gconf set {name}`."
        raise Failure("TARGET_EXISTS", f"The profile {name} exists already.", hint)
    return name
