"""Lists the built-in tools, and works out which tools the `tools` setting asks for."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from batchcode.failure import Failure


class ToolEntry(NamedTuple):
    """A ToolEntry says when a tool is offered and names its code, which is imported only then."""

    code: str = ""  # MODULE:NAME of its Tool; empty if the agent makes it when it is needed
    offered: Literal["default", "on request", "always"] = "on request"
    needs_search: bool = False
    needs_skills: bool = False
    plugin: str = ""  # that it comes from


TOOLS = {  # in the order that the model sees them
    "read_file": ToolEntry("batchcode.tools.file_tools:READ_FILE", "default"),
    "list_directory": ToolEntry("batchcode.tools.file_tools:LIST_DIRECTORY", "default"),
    "write_file": ToolEntry("batchcode.tools.file_tools:WRITE_FILE", "default"),
    "submit_answer": ToolEntry("batchcode.tools.submit:SUBMIT_ANSWER", "always"),
    "web_search": ToolEntry("batchcode.tools.web:WEB_SEARCH", "default", needs_search=True),
    "fetch_url": ToolEntry("batchcode.tools.web:FETCH_URL", "default", needs_search=True),
    "search_files": ToolEntry("batchcode.tools.search:SEARCH_FILES"),
    "edit_file": ToolEntry("batchcode.tools.edit:EDIT_FILE"),
    "exec_command": ToolEntry("batchcode.tools.exec:EXEC_COMMAND"),
    "delegate": ToolEntry("batchcode.tools.delegate:DELEGATE"),
    "skill_read": ToolEntry("batchcode.tools.project.skill_read:SKILL_READ", "always", needs_skills=True),
    "recall": ToolEntry(offered="always"),
}
WEB = [name for name, entry in TOOLS.items() if entry.needs_search]
DEFAULT = [name for name, entry in TOOLS.items() if entry.offered == "default"]
ALWAYS = ["none", *(name for name, entry in TOOLS.items() if entry.offered == "always")]


def entries_of(value: str | Sequence[str] | None) -> list[str]:
    parts = value.split(",") if isinstance(value, str) else value or ()
    return [part.strip() for part in parts if part.strip()]


def is_relative(entries: Sequence[str]) -> bool:
    """Says whether a list only adds and removes tools. One that came out empty, such as ",", grants none."""
    return bool(entries) and all(entry[0] in "+-" for entry in entries)


def confirmed_in(value: str | Sequence[str] | None) -> frozenset[str]:
    names = frozenset(entries_of(value)) - {"none"}
    if harmless := sorted(names.intersection(ALWAYS)):
        raise Failure(
            "INVALID_CONFIG", f"confirm cannot list {harmless[0]}.", "Leave it out: it changes nothing."
        )
    return names


class ToolChoice(NamedTuple):
    """A ToolChoice is the parsed `tools` setting. An MCP server's name stands for all of its tools."""

    wanted: frozenset[str]
    named: frozenset[str]  # asked for by name, so it is an error if they are unavailable
    removed: frozenset[str]
    servers: tuple[str, ...]
    confirmed: frozenset[str] = frozenset()  # by the `confirm` setting

    @classmethod
    def of(cls, value: str | Sequence[str] | None, servers: Collection[str]) -> "ToolChoice":
        entries = entries_of(value)
        removed = frozenset(entry[1:] for entry in entries if entry[0] == "-")
        named = frozenset(entry.removeprefix("+") for entry in entries if entry[0] != "-") - removed
        from_scratch = value is not None and not is_relative(entries)
        wanted = named.union(() if from_scratch else (*DEFAULT, *servers)) - removed
        return cls(wanted, named, removed, tuple(servers))

    @property
    def others(self) -> list[str]:
        """Returns the names that it mentions which are neither built in nor an MCP server's."""
        of_servers = tuple(f"{server}__" for server in self.servers)
        names = (self.named | self.removed | self.confirmed).difference(TOOLS, self.servers, ["none"])
        return sorted(name for name in names if not name.startswith(of_servers))

    @property
    def offers_any(self) -> bool:
        """Says whether a tool is wanted beside those that are always there."""
        return not self.wanted.issubset(ALWAYS)

    def takes(self, server: str, tool: str) -> bool:
        """Returns whether an MCP tool is wanted, given its full name, `server__tool`."""
        return tool in self.wanted or (server in self.wanted and tool not in self.removed)

    def uses(self, server: str) -> bool:
        return any(name == server or name.startswith(f"{server}__") for name in self.wanted)
