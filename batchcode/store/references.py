"""Deletes a profile only if no session, other profile or startup selection refers to it."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from batchcode.failure import Failure
from batchcode.settings.profiles import Profiles
from batchcode.store.index import SessionRef
from batchcode.store.sessions import Session, Store


def _users(store: Store, profiles: Profiles, name: str) -> list[str]:
    models = Profiles(store.home)
    selectors = (profiles.kind.selector, *(["embedding_modelconf"] if profiles == models else []))
    users = ["the startup selection"] if profiles.default() == name else []
    readers: dict[str, Callable[[], dict[str, Any]]] = {}
    readers.update((f"profile {model}", partial(models.read, model)) for model in models.names())
    for ref in map(SessionRef._make, store.index.names.items()):
        readers[f"session {ref.name}"] = Session(store, ref).conf
    for user, read in readers.items():
        try:
            if any(read().get(selector) in (name, f"{name}.txt") for selector in selectors):
                users.append(user)
        except Failure:
            pass  # a damaged file names nothing, and is reported where it is used
    return users


def delete_profile(profiles: Profiles, name: str) -> None:
    if not os.path.lexists(profiles.path(name)):
        return
    with Store.open(profiles.home) as store:
        if users := _users(store, profiles, name):
            more = f" and {len(users) - 5} more" if len(users) > 5 else ""
            hint = f"Choose another with `batchcode gconf use`, or remove it with --unset={profiles.kind.selector}."
            raise Failure("PROFILE_REFERENCED", f"{name} is used by {', '.join(users[:5])}{more}.", hint)
        profiles.delete(name)
