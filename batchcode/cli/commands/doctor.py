"""Declares and runs `batchcode doctor`."""

from argparse import SUPPRESS, Namespace
from collections.abc import Mapping

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.parser import Command, Parser
from batchcode.cli.setting_flags import add_settings, change_of, given
from batchcode.documents import poppler
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.maintenance import dns
from batchcode.settings.merge import Effective, Resolver
from batchcode.store.lifecycle import opened_home


def _declare(parser: Parser) -> None:
    parser.switch("--probe", "Send the model one small real request, and report each stage.")
    parser.switch("--json", "Print one JSON document.")
    parser.flag("--samples", "DNS lookups of each host, 1 to 10 (3).", type=int, default=3, metavar="N")
    text = "Seconds for a lookup or a stage of connecting, 0.1 to 30 (10)."
    parser.flag("--timeout", text, type=float, default=10, metavar="S")
    add_settings(parser, ("modelconf", "websearch", "sandbox"))
    sandbox = parser.by_flag["--sandbox"]  # the setting's flag, which here needs no value
    sandbox.nargs, sandbox.const = "?", "auto"
    sandbox.help = "Try exec_command's sandboxes, or the one named."
    parser.by_flag["--unset"].help = SUPPRESS  # to be refused with the reason


def _check_dns(hosts: list[str], arguments: Namespace) -> int:
    reports = dns.check(hosts, arguments.samples, arguments.timeout)
    problems = [report.diagnostic() for report in reports if report.status != "ok"]
    missing = poppler.missing_programs()
    if arguments.json:
        head = {"mode": "read-only", "status": "warning" if problems else "ok", "checks": "system DNS only"}
        terminal.out(
            codec.indented(
                {**head, "hosts": [report.to_json() for report in reports], "poppler": not missing}
            )
        )
    else:
        for report in reports:
            median = "none" if report.median is None else f"{report.median:.2f}s"
            terminal.out(f"doctor/{report.host}: {report.status}, median={median}")
        lack = f"{', '.join(missing)} not found, so PDFs cannot be converted. {poppler.INSTALL}"
        terminal.out(f"[poppler: {lack if missing else 'installed, so PDFs can be converted'}]")
    terminal.err(*terminal.diagnostic_lines(problems))
    return 1 if problems else 0


def _probe(effective: Effective, arguments: Namespace) -> int:
    from batchcode.maintenance.probe import probe

    report, settings = probe(effective, arguments.timeout), effective.settings
    url = settings.url.partition("?")[0]  # a query can hold a key
    if arguments.json:
        target = {"modelconf": settings.modelconf, "model": settings.model, "url": url}
        results = {"stages": [stage.to_json() for stage in report.stages], "usage": report.usage._asdict()}
        terminal.out(codec.indented({"mode": "probe", "status": report.status, **target, **results}))
    else:
        terminal.out(terminal.flat(f"[probe {report.status}: {settings.model} at {url}]"))
        for stage in report.stages:
            elapsed = "" if stage.elapsed is None else f", {stage.elapsed:.2f}s"
            line = f"probe/{stage.stage}: {stage.status}{elapsed}"
            terminal.out(terminal.flat(f"{line}. {stage.detail}" if stage.detail else line))
    problems = [*(stage.diagnostic() for stage in report.problems), *effective.warnings]
    terminal.err(*terminal.diagnostic_lines(problems))
    return 0 if report.status == "ok" else 1


def _check_sandboxes(home: Home, conf: Mapping[str, object], arguments: Namespace) -> int:
    from batchcode.maintenance import sandboxes

    trials = sandboxes.check(home, conf)
    chosen = next((trial.backend for trial in trials if trial.status == "ok"), None)
    if arguments.json:
        head = {"mode": "sandbox", "status": "ok" if chosen else "failed", "chosen": chosen}
        terminal.out(codec.indented({**head, "backends": [trial._asdict() for trial in trials]}))
    else:
        terminal.out(f"[sandbox: ok, using {chosen}]" if chosen else "[sandbox: none works]")
        for trial in trials:
            line = f"sandbox/{trial.backend}: {trial.status}. {trial.detail}"
            terminal.out(terminal.flat(line).rstrip(" ."))
    if not chosen:
        hint = "Each backend's line says why."
        failure = Failure("SANDBOX_UNAVAILABLE", "exec_command cannot be used.", hint)
        terminal.err(*terminal.diagnostic_lines([failure.diagnostic()]))
    return 0 if chosen else 1


def _doctor(arguments: Namespace) -> int:
    for flag, low, high in (("samples", 1, 10), ("timeout", 0.1, 30)):
        if not low <= getattr(arguments, flag) <= high:
            raise Failure("INVALID_ARGUMENT", f"--{flag} is out of range.", f"Use {low} to {high}.")
    if arguments.unset:
        raise Failure("INVALID_ARGUMENT", "doctor stores nothing to unset.", "Give the value to try instead.")
    if arguments.probe and "sandbox" in given(arguments):
        raise Failure("INVALID_ARGUMENT", "--probe and --sandbox are separate checks.", "Give one of them.")
    conf = change_of(arguments).apply({})
    with opened_home() as home:
        if "sandbox" in given(arguments):
            return _check_sandboxes(home, conf, arguments)
        if arguments.probe:
            from batchcode.tools.toolbox import chosen_tools

            chosen_tools(effective := Resolver(home).check(conf))  # refuses unknown ones
            return _probe(effective, arguments)
        return _check_dns(dns.hosts_in_use(home, conf), arguments)


_SUMMARY = """Time the DNS lookups of the model's and the search service's hosts; no key or request is sent.
It also says whether poppler, which converts PDFs, is installed.
With --probe, test the whole way to the model instead. `batchcode help troubleshooting` explains both.
With --sandbox, try the sandboxes of exec_command; see `batchcode help security`."""
_EXAMPLE = "batchcode doctor\nbatchcode doctor --probe\nbatchcode doctor --sandbox"
COMMANDS = {"doctor": Command(_SUMMARY, _EXAMPLE, _declare, _doctor)}
