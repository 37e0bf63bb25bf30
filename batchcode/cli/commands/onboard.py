"""Declares and runs `batchcode onboard`, which asks on a terminal for whatever its flags leave open."""

import os
from argparse import Namespace
from collections.abc import Sequence

from batchcode import codec
from batchcode.cli import terminal
from batchcode.cli.parser import Command, Parser
from batchcode.cli.questions import Keyboard
from batchcode.cli.render.answer import AnswerPrinter
from batchcode.cli.setting_flags import add_settings, change_of, key_from_stdin
from batchcode.failure import Failure
from batchcode.home import Home
from batchcode.maintenance.onboarding import (
    OTHER,
    PROVIDERS,
    TRIAL,
    Setup,
    free_name,
    is_key_refused,
    key_variable,
    lists_no_models,
    needs_key,
    usual_url,
)
from batchcode.settings.profiles import Profiles
from batchcode.store.lifecycle import opened_home

_MOST_LISTED = 30
_EXAMPLE = """batchcode onboard
batchcode onboard --provider=ollama --model=qwen3
printf %s "$KEY" | batchcode onboard --provider=openai --api-key-stdin --model=MODEL"""
_SUMMARY = """Set up a provider, a key and a model, and make them the default profile.
It sends one small request, and saves nothing unless that is answered.
On a terminal it asks for what the flags leave open. Elsewhere the error names the missing flag and its choices."""
_NEXT = (
    "ask 'Why is the sky blue?'",
    "chat",
    """task --task='{"content":"Name a prime"}' --task='{"content":"Name a planet"}'""",
)


def _declare(parser: Parser) -> None:
    about = f"One of {', '.join(PROVIDERS)}. The last is any compatible server, at --url."
    parser.flag("--provider", about, choices=PROVIDERS, metavar="NAME")
    parser.switch("--api-key-stdin", "Read the key from standard input, and store it in the profile.")
    parser.flag("--name", "Name the new profile; by default it has the provider's name.")
    add_settings(parser, ("url", "api_key_env", "model"))


class _Interview:
    """Fills in a setup. Without a keyboard, a question that has no default is an error."""

    def __init__(self, home: Home, keyboard: Keyboard | None) -> None:
        self._home, self._keyboard = home, keyboard

    def _person(self, missing: str, hint: str) -> Keyboard:
        if self._keyboard is None:
            raise Failure(
                "MISSING_CONFIG_FIELD", f"No {missing} is given, and there is no terminal to ask on.", hint
            )
        return self._keyboard

    def provider(self) -> str:
        notes = {name: f" (found {found})" for name in PROVIDERS if (found := key_variable(name))}
        default, notes[OTHER] = next(iter(notes), ""), " (any compatible server)"
        labels = [name + notes.get(name, "") for name in PROVIDERS]
        person = self._person("provider", f"Add --provider, with one of: {', '.join(labels)}.")
        _show_menu(labels)
        while True:
            typed = person.require(_prompt("Provider", default)).lower() or default
            if (chosen := _numbered(PROVIDERS, typed) or typed) in PROVIDERS:
                return chosen
            terminal.err("Type a number or a name from the list.")

    def url(self, setup: Setup) -> Setup:
        usual = usual_url(setup.provider)
        if setup.given.get("url") or (usual and (needs_key(setup.provider) or not self._keyboard)):
            return setup
        person = self._person("URL", "Add --url=https://HOST/v1.")
        while not (typed := person.require(_prompt("Server's URL", usual)) or usual):
            pass
        return setup.with_values(url=typed)

    def key(self, setup: Setup) -> Setup:
        if variable := str(setup.given.get("api_key_env", "")):
            if not os.environ.get(variable, "").strip():
                raise Failure(
                    "MISSING_API_KEY", "The variable that --api-key-env names is empty.", "Export it first."
                )
            return setup
        if setup.given.get("api_key") or setup.given.get("auth") == "none":
            return setup
        if found := key_variable(setup.provider):
            question = f"API key (not shown; Enter uses the one in {found}): "
            typed = self._keyboard.require_unseen(question) if self._keyboard else ""
            return setup.with_values(api_key=typed) if typed else setup.with_values(api_key_env=found)
        return self._typed_key(setup) if needs_key(setup.provider) else setup

    def _typed_key(self, setup: Setup) -> Setup:
        person = self._person("key", "Add --api-key-stdin, or --api-key-env=VARIABLE.")
        while not (key := person.require_unseen("API key (not shown): ")):
            pass
        return setup.with_values(api_key=key)

    def model(self, setup: Setup) -> Setup:
        try:
            models, why_none = setup.models(self._home), "The endpoint lists no models."
        except Failure as failure:
            if not lists_no_models(failure):
                raise
            models, why_none = [], f"The endpoint does not list its models. {failure.cause}"
        if len(models) == 1 and not self._keyboard:
            return setup.with_values(model=models[0])
        choices = f"Add --model, with one of: {codec.shorten(', '.join(models), 2000)}."
        person = self._person("model", choices if models else f"Add --model. {why_none}")
        if not models:
            terminal.err(why_none)
        return setup.with_values(model=_chosen_model(person, models))

    def tried(self, setup: Setup) -> Setup:
        """Returns a setup that has answered. A person may mend a refused key or a model that they chose."""
        asks_model = not setup.given.get("model")
        while True:
            try:
                self._show_reply(chosen := self.model(setup) if asks_model else setup)
                return chosen
            except Failure as failure:
                if failure.exit_status != 1:  # bad input, which its own message explains
                    raise
                may_mend = is_key_refused(failure) or (asks_model and failure.code != "API_NETWORK_ERROR")
                if not (self._keyboard and may_mend):
                    cause = f"Not ready, and nothing is saved. {failure.cause}"
                    raise Failure(failure.code, cause, failure.next_step, **failure.where) from None
                terminal.err(f"That failed. {failure.cause} Try again, or press Ctrl-C.")
                setup = self._typed_key(setup) if is_key_refused(failure) else setup

    def _show_reply(self, setup: Setup) -> None:
        terminal.out(terminal.flat(f"Asking {setup.effective(self._home).settings.model}: {TRIAL}"), "")
        printer = AnswerPrinter()
        try:
            setup.try_out(self._home, printer.show)
        finally:
            printer.end_reply()


def _prompt(subject: str, default: str) -> str:
    return f"{subject} [{default}]: " if default else f"{subject}: "


def _show_menu(labels: Sequence[str]) -> None:
    rows = [f"{number:>4}  {label}" for number, label in enumerate(labels[:_MOST_LISTED], 1)]
    if more := len(labels) - len(rows):
        rows.append(f"      and {more} more; type part of a name to narrow the list")
    terminal.err(*rows)


def _numbered(choices: Sequence[str], typed: str) -> str | None:
    return {str(number): each for number, each in enumerate(choices[:_MOST_LISTED], 1)}.get(typed)


def _chosen_model(person: Keyboard, models: Sequence[str]) -> str:
    """Takes a number, a name, or part of a name to narrow the list. A name need not be listed."""
    shown = models
    while True:
        _show_menu(shown)
        default = shown[0] if len(shown) == 1 else ""
        typed = person.require(_prompt("Model", default)) or default
        if chosen := _numbered(shown, typed):
            return chosen
        matches = [each for each in models if typed.lower() in each.lower()]
        if typed in models or (typed and not matches and not (models and typed.isdecimal())):
            return typed
        shown = matches or shown


def _onboard(arguments: Namespace) -> None:
    given = change_of(arguments).apply({})
    if arguments.api_key_stdin:
        given["api_key"] = key_from_stdin("onboard")
    with opened_home() as home:
        name = arguments.name and free_name(home, arguments.name)
        interview = _Interview(home, person := Keyboard.find() if os.isatty(0) else None)
        try:
            setup = Setup(arguments.provider or interview.provider(), given)
            setup = interview.tried(interview.key(interview.url(setup)))
        except KeyboardInterrupt:
            raise Failure("INTERRUPTED", "The setup was interrupted.", "Nothing is saved.") from None
        name = setup.save(home, name)
        terminal.out("", f"Ready. The default profile is now {name}, in {Profiles(home).path(name)}.")
        further = ["channels enable --help"]
        if person and not arguments.provider:  # whoever gives flags may be a script at a terminal
            from batchcode.cli.commands.onboard_channel import offer_channel

            further = offer_channel(home, person)
    terminal.out("Try:", "", *(f"  {terminal.program()} {words}" for words in (*_NEXT, *further)))


COMMANDS = {"onboard": Command(_SUMMARY, _EXAMPLE, _declare, _onboard)}
