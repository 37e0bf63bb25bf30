"""Runs a command with Anthropic's sandbox runtime (srt), denying all reads and then allowing the policy's."""

import json
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from batchcode.tools.sandbox import seccomp
from batchcode.tools.sandbox.policy import SandboxPolicy, SandboxUnavailable, inside
from batchcode.tools.sandbox.process import Launch, environment, outer_path, shell
from batchcode.tools.sandbox.reaper import ReaperConfig
from batchcode.tools.sandbox.scratch import Scratch, new_scratch

_INSTALL = "Run `npm install -g @anthropic-ai/sandbox-runtime`; it needs bubblewrap, socat and ripgrep."
_ALWAYS_WRITABLE = ("/tmp/claude", "/private/tmp/claude")  # unless they are denied
_FILTERS = {"x86_64": "x64", "aarch64": "arm64"}


@contextmanager
def launch(policy: SandboxPolicy, command: str) -> Iterator[Launch]:
    program = shutil.which("srt")
    if not program:
        raise SandboxUnavailable("It is not installed.", _INSTALL)
    if policy.network:
        raise SandboxUnavailable("It can open named domains, but not the network.", "Use bwrap or landlock.")
    program = os.path.realpath(program)
    package = os.path.dirname(os.path.dirname(program))
    helper = f"{package}/vendor/seccomp/{_FILTERS.get(os.uname().machine)}/apply-seccomp"
    if not os.path.isfile(helper):  # srt would go on without it
        raise SandboxUnavailable("Its filter for Unix sockets is missing.", _INSTALL)
    with new_scratch() as scratch:
        settings = {
            "network": {"allowedDomains": [], "deniedDomains": []},
            "filesystem": _filesystem(policy.hiding_copies(), scratch, helper),
            "seccomp": {"applyPath": helper},
        }
        with open(f"{scratch.folder}/srt.json", "w", encoding="utf-8") as file:
            json.dump(settings, file)
        _write_script(policy, scratch, command)
        inner = shlex.join(("exec", "/bin/sh", f"{scratch.folder}/run"))
        argv = [program, "--settings", f"{scratch.folder}/srt.json", "-c", inner]
        # Not started in the command's folder, where it would leave empty files of its own.
        config = ReaperConfig(argv, scratch.folder, [], b"", [])
        yield scratch.launch(config, {"PATH": outer_path(), "HOME": scratch.folder, "TMPDIR": scratch.folder})


def _write_script(policy: SandboxPolicy, scratch: Scratch, command: str) -> None:
    """Writes the command to a script file, as srt would quote it three times over.

    srt leaves root its capabilities and a writable /proc/sys, so a second bubblewrap inside it takes them
    away, and adds our filter.
    """
    with open(f"{scratch.folder}/filter", "wb") as file:
        file.write(seccomp.program(seccomp.INTERNET))
    variables = environment(policy, scratch.home, scratch.temporary)
    words = ["bwrap", "--dev-bind", "/", "/", "--remount-ro", "/proc", "--cap-drop", "ALL", "--seccomp", "9"]
    words += ["--chdir", policy.folder, "/usr/bin/env", "-i"]
    words += [*map("=".join, variables.items()), *shell(command)]
    with open(f"{scratch.folder}/run", "wb") as file:
        file.write(os.fsencode(f"exec {shlex.join(words)} 9<{shlex.quote(scratch.folder)}/filter"))


def _filesystem(policy: SandboxPolicy, scratch: Scratch, helper: str) -> dict[str, list[str]]:
    if inside(policy.home, policy.writable):
        raise SandboxUnavailable("It cannot protect a home inside a writable folder.", "Use bwrap.")
    closed, readable = policy.blocked_paths(), list(policy.readable)
    if policy.access(policy.home):
        # Closed and given back entry by entry: a mask on config.json would fall off when that file is replaced.
        entries = (f"{policy.home}/{name}" for name in os.listdir(policy.home))
        readable = [path for path in readable if path != policy.home]
        readable += [path for path in entries if policy.access(path) and not os.path.islink(path)]
        closed = [policy.home, *(path for path in closed if os.path.dirname(path) != policy.home)]
    # A readable folder is mounted over a writable one inside it, unless that is denied and so given back later.
    closed += [path for path in policy.writable if inside(path, readable)]
    ours = f"{scratch.folder}/run", f"{scratch.folder}/filter"
    read_only = (path for path in policy.readable if inside(path, policy.writable))
    rules = {
        "denyRead": ["/", "/sys", *closed],
        "allowRead": [*readable, "/bin", "/sbin", "/lib", "/lib64", helper, *ours],
        "allowWrite": [*policy.writable, scratch.home, scratch.temporary],
        "denyWrite": [*_ALWAYS_WRITABLE, *read_only],
    }
    for path in (path for paths in rules.values() for path in paths):
        if set(path) & set("*?[]") or not path.isprintable():
            raise SandboxUnavailable(f"It would misread the path {path!r}.", "Use bwrap.")
    return rules
