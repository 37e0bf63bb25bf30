"""Which tools the `tools` setting asks for."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from batchcode.failure import Failure, did_you_mean

WEB = ("web_search", "fetch_url")
DEFAULT = ("read_file", "list_directory", "write_file", *WEB)
OPTIONAL = ("search_files", "edit_file", "exec_command")
_ALWAYS = ("submit_answer", "recall", "none")


def entries_of(value: str | Sequence[str] | None) -> list[str]:
    parts = value.split(",") if isinstance(value, str) else value or ()
    return [part.strip() for part in parts if part.strip()]


class ToolChoice(NamedTuple):
    """A name is a tool's, or an MCP server's for all of its tools."""

    wanted: frozenset[str]
    named: frozenset[str]  # asked for by name, so it is an error if they are unavailable
    removed: frozenset[str]

    @classmethod
    def of(cls, value: str | Sequence[str] | None, servers: Collection[str]) -> ToolChoice:
        entries = entries_of(value)
        known = (*DEFAULT, *OPTIONAL, *_ALWAYS, *servers)
        for name in (entry[entry[0] in "+-" :] for entry in entries):
            if name not in known and not name.startswith(tuple(f"{server}__" for server in servers)):
                hint = f"{did_you_mean(name, known)}There are: {', '.join((*DEFAULT, *OPTIONAL, *servers))}."
                raise Failure("TOOL_UNAVAILABLE", f"There is no tool {name[:80]}.", hint)
        removed = frozenset(entry[1:] for entry in entries if entry[0] == "-")
        named = frozenset(entry.lstrip("+") for entry in entries if entry[0] != "-") - removed
        # A list that came out empty, such as ",", must not grant the default.
        from_scratch = (value is not None and not entries) or any(entry[0] not in "+-" for entry in entries)
        return cls(named.union(() if from_scratch else (*DEFAULT, *servers)) - removed, named, removed)

    def takes(self, server: str, tool: str) -> bool:
        """`tool` is the full name, `server__tool`."""
        return tool in self.wanted or (server in self.wanted and tool not in self.removed)

    def uses(self, server: str) -> bool:
        return any(name == server or name.startswith(f"{server}__") for name in self.wanted)
