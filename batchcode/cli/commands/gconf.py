"""Declares and runs `batchcode gconf`, which manages model and search profiles."""

from argparse import Namespace

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.parser import Command, Group, Parser
from batchcode.cli.setting_flags import add_filters, add_settings, change_of, given, heredoc, key_from_stdin
from batchcode.failure import Failure, as_failure, warning
from batchcode.settings.merge import endpoint_host, key_of
from batchcode.settings.presets import PRESETS, profile_from
from batchcode.settings.profiles import MODEL, SEARCH, Change, Kind, Profiles, profile_name
from batchcode.settings.table import Settings
from batchcode.store.lifecycle import opened_home
from batchcode.store.references import delete_profile


def _declare_kind(parser: Parser) -> None:
    parser.switch("--search", "Address websearch profiles instead of model profiles.")


def _declare_name(parser: Parser) -> None:
    parser.add_argument("profile", metavar="NAME", help="The profile.")
    _declare_kind(parser)


def _declare_change(parser: Parser) -> None:
    _declare_name(parser)
    parser.switch("--heredoc", "Read the settings from standard input, as a JSON object.")
    parser.switch("--api-key-stdin", "Read the key from standard input, which keeps it out of shell history.")
    add_settings(parser, ("url", "model", "api_key_env", "auth"), search_too=True)


def _declare_add(parser: Parser) -> None:
    _declare_change(parser)
    text = f"Start from a provider's URL, key variable and quirks: {', '.join(PRESETS)}. --url may then be a base."
    parser.flag("--preset", text, choices=PRESETS, metavar="NAME")


def _declare_get(parser: Parser) -> None:
    _declare_name(parser)
    add_filters(parser, search_too=True)


def _kind(arguments: Namespace) -> Kind:
    return SEARCH if arguments.search else MODEL


def _change(arguments: Namespace) -> Change:
    table = _kind(arguments).table
    change = change_of(arguments, table)
    if not arguments.api_key_stdin:
        return heredoc(table).then(change) if arguments.heredoc else change
    if arguments.heredoc or "api_key" in change.values:
        cause = "--api-key-stdin cannot go with --heredoc or --api-key."
        raise Failure("INPUT_CONFLICT", cause, "Choose one.")
    return change.then(Change({"api_key": key_from_stdin(f"gconf set {arguments.profile}")}))


def _add(arguments: Namespace) -> None:
    name, values = profile_name(arguments.profile), _change(arguments).apply({})
    if arguments.preset and arguments.search:
        raise Failure("INVALID_ARGUMENT", "Presets are for model profiles.", "Leave out --search.")
    if arguments.preset:
        values = profile_from(arguments.preset, values)
    with opened_home() as home:
        Profiles(home, _kind(arguments)).add(name, values)
    terminal.out(f"gconf/{name}: saved")
    if arguments.preset:
        try:
            endpoint_host(str(values["url"]), bool(values.get("allow_http_endpoints")))
        except Failure as failure:
            terminal.report([warning(failure.code, f"Tasks will be refused. {failure.message}")])


def _set(arguments: Namespace) -> None:
    name, change = profile_name(arguments.profile), _change(arguments)
    if not change.values and not change.unset:
        hint = "Give a setting, such as --temperature=0.6."
        raise Failure("INVALID_ARGUMENT", "There is nothing to set.", hint)
    with opened_home() as home:
        Profiles(home, _kind(arguments)).change(name, change)
    terminal.out(f"gconf/{name}: saved")


def _get(arguments: Namespace) -> None:
    kind = _kind(arguments)
    with opened_home() as home:
        profile = Profiles(home, kind).load(profile_name(arguments.profile))
    values = kind.table(profile.values).masked()
    wanted = [kind.table.field(name).name for name in given(arguments)]
    terminal.out(codec.indented({name: values.get(name) for name in wanted} or values))
    terminal.report(profile.warnings)


def _delete(arguments: Namespace) -> None:
    name = profile_name(arguments.profile)
    with opened_home() as home:
        delete_profile(Profiles(home, _kind(arguments)), name)
    terminal.out(f"gconf/{name}: deleted or already absent")


def _declare_list(parser: Parser) -> None:
    _declare_kind(parser)
    parser.switch("--json", "Print a JSON array.")


def _list(arguments: Namespace) -> None:
    rows, problems = [], []
    with opened_home() as home:
        profiles = Profiles(home, _kind(arguments))
        default = profiles.default()
        for name in profiles.names():
            row: dict[str, object] = {"name": name, "default": name == default}
            row |= dict.fromkeys(("model", "url", "key"))
            try:
                settings = Settings(profiles.load(name).values)
                key = "not needed" if settings.auth == "none" else Settings.api_key.show(key_of(settings))
                row.update(model=settings.model or None, url=settings.url.partition("?")[0], key=key)
            except (Failure, OSError) as error:
                problems.append(as_failure(error).diagnostic()._replace(level="warning"))
            rows.append(row)
    cells = ([f"{'*' if row['default'] else ' '} {row['name']}", *list(row.values())[2:]] for row in rows)
    heading = ("  NAME", "MODEL", "URL", "KEY")
    terminal.out(*([codec.indented(rows)] if arguments.json else terminal.table([heading, *cells])))
    terminal.report(problems)


def _use(arguments: Namespace) -> None:
    name = profile_name(arguments.profile)
    with opened_home() as home:
        Profiles(home, _kind(arguments)).make_default(None if arguments.search and name == "none" else name)
    terminal.out(f"gconf/{name}: default")


_ADD_EXAMPLE = """batchcode gconf add llama --preset=ollama --model=qwen3
batchcode gconf add local --heredoc <<'JSON'
{"url":"http://127.0.0.1:8080/v1/chat/completions","model":"qwen3","api_key":"","auth":"none"}
JSON"""
_SET_EXAMPLE = "batchcode gconf set deepseek-flash --temperature=0.8"
_MEMBERS = {
    "list": Command("List the profiles; * marks the default.", "batchcode gconf list", _declare_list, _list),
    "use": Command("Make a profile the startup default.", "batchcode gconf use local", _declare_name, _use),
    "add": Command("Make a profile.", _ADD_EXAMPLE, _declare_add, _add),
    "get": Command(
        "Show a profile, its key hidden.", "batchcode gconf get deepseek-flash", _declare_get, _get
    ),
    "set": Command("Change a profile's settings.", _SET_EXAMPLE, _declare_change, _set),
    "del": Command(
        "Delete a profile that nothing uses.", "batchcode gconf del local", _declare_name, _delete
    ),
}
COMMANDS = {"gconf": Group("Manage model and search profiles.", _SET_EXAMPLE, _MEMBERS)}
