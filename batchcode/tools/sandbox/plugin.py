"""Runs a command in a plugin's sandbox, under the reaper, which ends all of its processes."""

import functools
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from batchcode.home import Home
from batchcode.plugins import Command, PluginError, Sandbox
from batchcode.plugins.loading import contained, load_backend
from batchcode.settings.table import Settings
from batchcode.tools.sandbox.policy import SandboxPolicy, SandboxUnavailable, inside, system_folders
from batchcode.tools.sandbox.process import Launch, environment, outer_path, shell
from batchcode.tools.sandbox.reaper import ReaperConfig
from batchcode.tools.sandbox.scratch import new_scratch


def backend_of(home: Home, name: str) -> Callable[[SandboxPolicy, str], AbstractContextManager[Launch]]:
    return functools.partial(_launch, load_backend(home, Settings.sandbox, name))


def _command(policy: SandboxPolicy, text: str) -> Command:
    system = system_folders()
    readable = [path for path in policy.readable if path not in system and os.path.exists(path)]
    writable = list(filter(os.path.exists, policy.writable))
    if inside(policy.home, writable):  # a command could add a config.json, which no list can block
        raise SandboxUnavailable("It cannot protect a home inside a writable folder.", "Use bwrap.")
    blocked = [path for path in policy.blocked_paths() if inside(path, (*readable, *writable))]
    variables = environment(policy, "/tmp", "/tmp")
    return Command(
        shell(text, "/bin/sh"), policy.folder, variables, readable, writable, blocked, policy.network
    )


@contextmanager
def _launch(sandbox: Sandbox, policy: SandboxPolicy, text: str) -> Iterator[Launch]:
    command = _command(policy.hiding_copies(), text)
    try:
        with contained():
            program, *arguments = map(os.fsdecode, sandbox(command))
    except PluginError as error:
        raise SandboxUnavailable(str(error)) from None
    if not (found := shutil.which(program)):
        raise SandboxUnavailable(f"Its program {program} is not installed.")
    with new_scratch() as scratch:
        config = ReaperConfig([os.path.abspath(found), *arguments], scratch.folder, [], b"", [])
        outer = {"PATH": outer_path(), "TMPDIR": scratch.temporary, "HOME": os.path.expanduser("~")}
        yield scratch.launch(config, outer)
