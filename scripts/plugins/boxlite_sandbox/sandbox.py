"""Has each command run in a BoxLite VM, or refuses it."""

import json
import os
import sys
from importlib.util import find_spec

from batchcode.plugins import Command, PluginError

KVM = "/dev/kvm"
_IMAGE = "python:3.12-slim"


def boxlite(command: Command) -> list[str]:
    if not find_spec("boxlite"):
        raise PluginError("The package boxlite is missing. Run `pip install boxlite`.")
    if not os.access(KVM, os.R_OK | os.W_OK):
        raise PluginError(f"It needs KVM, and {KVM} is missing or closed to you.")
    # The guest's root can undo any mount in it, so a folder is shared whole or not at all.
    in_writable = (
        path for path in command.readable if path.startswith(tuple(f"{it}/" for it in command.writable))
    )
    if path := next(iter((*command.blocked, *in_writable)), None):
        raise PluginError(
            f"It cannot protect {path} inside a shared folder. Use bwrap, or a narrower workdir."
        )
    order = {**command._asdict(), "image": os.environ.get("BATCHCODE_BOXLITE_IMAGE") or _IMAGE}
    return [sys.executable, "-E", os.path.join(os.path.dirname(__file__), "in_vm.py"), json.dumps(order)]
