"""Does the work of install.sh and uninstall.sh, once they have found a Python."""

import os
import shutil
import subprocess

from batchcode.cli import terminal
from batchcode.failure import as_failure, warning
from batchcode.maintenance.install import install, uninstall
from batchcode.maintenance.installation import Installation
from batchcode.settings.table import RETIRED


def _install(installation: Installation, local: bool) -> int:
    command, home, (backup, locks_removed, notices) = install(installation, local=local)
    if backup:
        terminal.out(f"removed {RETIRED}; the originals, which may hold keys, are in {backup}")
    if locks_removed:
        terminal.out(f"removed {locks_removed} orphan session lock files")
    first = shutil.which("batchcode")
    if not local and first and os.path.realpath(first) != os.path.realpath(command):
        notices.append(warning("COMMAND_SHADOWED", f"{first} comes before {command} on PATH. Remove it."))
    terminal.out(f"installed {command}", f"data is in {home.root}")
    terminal.report(notices)
    status = subprocess.call([command, "self-check"])  # through the launcher, to prove that too
    if status:
        terminal.err(f"The self-check failed. Mend what it names, then run: {command} self-check")
    else:
        terminal.out("next: give it a key; `batchcode help install` shows how")
    return status


def _uninstall(installation: Installation) -> int:
    removed = [f"removed {path}" for path in uninstall(installation)]
    terminal.out(*removed or ["nothing to remove"], "kept the source, profiles, keys, sessions and artifacts")
    return 0


def main(root: str, action: str) -> int:
    """Carries out the `action`, which is install, local or uninstall."""
    installation = Installation(os.path.realpath(root))
    try:
        return (
            _uninstall(installation) if action == "uninstall" else _install(installation, action == "local")
        )
    except (Exception, KeyboardInterrupt) as error:
        if os.environ.get("BATCHCODE_DEBUG"):
            raise
        failure = as_failure(error)
    terminal.report([failure.diagnostic()])
    return failure.exit_status
