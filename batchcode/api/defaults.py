"""Puts a caller's settings over those with which `map`, `ask`, the chat and a reduce differ from `task`."""

from collections.abc import Mapping

from batchcode.settings.profiles import Change
from batchcode.settings.tools import entries_of, is_relative

_AS_TEXT, _NO_TOOLS = Change({"answer_via": "text"}), Change({"tools": "none"})
DEFAULTS = _AS_TEXT.then(_NO_TOOLS)
_FOR_TOOLS = ("workdir", "read_roots", "write_roots", "mcp_servers")


def _over_no_tools(change: Change) -> Change:
    """Lets `+tool` add to no tools, rather than to the default ones."""
    entries = entries_of(tools) if isinstance(tools := change.values.get("tools"), (str, list)) else []
    return _NO_TOOLS.then(change).then(Change({"tools": ["none", *entries]} if is_relative(entries) else {}))


def for_a_map(change: Change) -> Change:
    return _AS_TEXT.then(_over_no_tools(change))


def for_a_reduce(change: Change) -> Change:
    """Leaves out the check, which is for each task's own work and may be a template of its row."""
    return change.then(Change({}, ("check",))) if change.values.get("check") else change


def for_a_conversation(change: Change, stored: Mapping[str, object] | None) -> Change:
    """Gives no tools unless they or a place for them are named. A session that `task` made keeps its defaults."""
    if stored is not None and stored.get("answer_via") != "text":
        return change
    conf, base = change.apply(stored or {}), _AS_TEXT if stored is None else Change()
    if not any(conf.get(name) for name in _FOR_TOOLS):
        return base.then(_over_no_tools(change) if stored is None or "tools" in change.values else change)
    gains_a_place = conf.get("tools") == "none" and any(change.values.get(name) for name in _FOR_TOOLS)
    return base.then(Change({}, ("tools",)) if gains_a_place else Change()).then(change)
