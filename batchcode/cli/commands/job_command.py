"""Checks a command for `cron add`: that its flags are sound, that it can run unattended, and that it holds no key."""

from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence

from batchcode import codec
from batchcode.bulk.target import table_path
from batchcode.cli import main
from batchcode.cli.parser import Group, Parser, before_dashes
from batchcode.cli.run_flags import attach_encoding_of
from batchcode.cli.setting_flags import change_of
from batchcode.failure import Failure, did_you_mean
from batchcode.home import locate
from batchcode.settings.merge import Resolver, endpoint_host
from batchcode.settings.table import Settings

_SCHEDULABLE = ("task", "map", "ask", "script", "eval")
_NO_INPUT = "A job has no standard input. Name a file."
_REFUSED = {
    "batch": "Each run is a batch of its own. Leave it out.",
    "deliver": "Put it before the --, where it also reports a failure, and nothing is sent twice.",
    "detach": "A job runs in the background as it is. Leave it out.",
    "no_wait": "Nothing would collect the answers. Leave it out.",
    "dry_run": "Try the command by itself with that flag, and add it without.",
    "stubs": "Leave it out.",
    "continues": "Name the session with --session.",
    "content_stdin": _NO_INPUT,
    "tasks_stdin": _NO_INPUT,
}
_MAY_BE_STDIN = ("file", "content_file", "rows", "tasks_file", "words", "attach")


def _refuse_unfit(arguments: Namespace, name: str) -> None:
    given = vars(arguments)
    for key, hint in _REFUSED.items():
        if given.get(key) not in (None, False):
            flag = "-c" if key == "continues" else f"--{key.replace('_', '-')}"
            raise Failure("INVALID_ARGUMENT", f"A job cannot have {flag}.", hint)
    values = (given.get(key) for key in _MAY_BE_STDIN)
    if any(value == "-" or (isinstance(value, list) and "-" in value) for value in values):
        raise Failure("INVALID_ARGUMENT", "A job cannot read from -.", _NO_INPUT)
    if name == "ask" and arguments.name is not None:
        raise Failure(
            "INVALID_ARGUMENT", "A scheduled `ask` cannot have --name.", "Use --session, or `task`."
        )


def _records(arguments: Namespace) -> Iterator[Mapping[str, object]]:
    """Yields the settings and names that the command itself holds, and not those of files that it names."""
    values = change_of(arguments).values
    flags = {
        key: value for key, value in values.items() if key != "mcp_servers" or arguments.mcp_config is None
    }
    yield {**flags, "name": getattr(arguments, "name", None)}
    yield from map(codec.parse, getattr(arguments, "task", None) or ())


def _refuse_keys(record: Mapping[str, object]) -> None:
    for key in (record.keys() & Settings.fields.keys()) - Settings.without_secrets(record).keys():
        hint = "Put it in a profile, or use --api-key-env or --mcp-config."
        raise Failure(
            "INVALID_ARGUMENT", f"A job is stored as text, so it cannot have a secret in {key}.", hint
        )


def _parsed(words: Sequence[str]) -> Namespace:
    name, *rest = words
    command = node.default if isinstance(node := main.load(name), Group) else node
    assert command and command.check
    if isinstance(node, Group) and rest[:1] and rest[0] in node.members:
        raise Failure(
            "INVALID_ARGUMENT", f"`{name} {rest[0]}` cannot be scheduled.", f"Schedule `{name}` itself."
        )
    if {"-h", "--help"} & {*before_dashes(rest)}:
        raise Failure("INVALID_ARGUMENT", "A job cannot have --help.", f"Run `batchcode {name} --help`.")
    parser = Parser(f"batchcode {name}", command, rest)
    _refuse_unfit(arguments := parser.parse(rest), name)
    for cause in parser.repeated_flags(rest):  # whose earlier values would be stored unchecked
        raise Failure("INVALID_ARGUMENT", cause, "Give it once.")
    command.check(arguments)
    return arguments


def _refuse_other_commands(words: Sequence[str]) -> None:
    hint = f"After --, give one of: {', '.join(_SCHEDULABLE)}."
    if not words:
        raise Failure("INVALID_ARGUMENT", "The job has no command.", hint)
    if words[0] not in _SCHEDULABLE:
        cause = f"`{words[0].partition('=')[0][:40]}` cannot be scheduled."
        raise Failure("INVALID_ARGUMENT", cause, did_you_mean(words[0][:40], _SCHEDULABLE) + hint)


def _refuse_same_names(first: Namespace, later: Namespace) -> None:
    for record, again in zip(_records(first), _records(later), strict=True):
        is_new = not (record.get("session") or getattr(first, "session", None))
        if (name := record.get("name")) and is_new and again.get("name") == name:
            hint = "Leave the name out, or put both {run_date} and {run_time} in it."
            raise Failure("INVALID_ARGUMENT", f"A later run would find the name {name} taken.", hint)


def check_command(runs: Sequence[Sequence[str]]) -> None:
    """Takes the command as its first run would have it, and as any later ones would."""
    _refuse_other_commands(runs[0])
    arguments = _parsed(runs[0])
    if getattr(arguments, "out", None):
        table_path(arguments.out)
    if "attach_encoding" in arguments:
        attach_encoding_of(arguments).checked()
    records = list(_records(arguments))
    for record in records:
        _refuse_keys(record)
        if url := record.get("url"):
            endpoint_host(str(url), allow_http=True)  # which refuses a login in it
    profiles = (*getattr(arguments, "modelconf", ()), *(record.get("modelconf") for record in records))
    for profile in filter(None, profiles):
        Resolver(locate()).profile_of(Settings.from_caller({"modelconf": profile}))
    for later in runs[1:]:
        _refuse_same_names(arguments, _parsed(later))
