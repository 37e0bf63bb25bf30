"""Runs the command that its argument describes in a new VM, and passes on its output and exit status."""

import asyncio
import fcntl
import json
import os
import sys
from collections.abc import AsyncIterator, Mapping
from typing import Any

import boxlite

_HOME = os.path.expanduser("~/.cache/batchcode-boxlite")  # keeps the images
_NOT_STARTED = 125


def options_for(order: Mapping[str, Any]) -> boxlite.BoxOptions:
    volumes = [
        (path, path, path in order["readable"]) for path in sorted((*order["readable"], *order["writable"]))
    ]
    outbound = boxlite.OutboundNetworkSpec(mode="enabled" if order["network"] else "disabled")
    source = "rootfs_path" if os.path.isdir(order["image"]) else "image"
    return boxlite.BoxOptions(
        **{source: order["image"]},
        cpus=2,
        memory_mib=2048,
        volumes=volumes,
        network=boxlite.NetworkSpec(outbound=outbound),
        auto_remove=True,
    )


async def _pass_on(stream: AsyncIterator[str | bytes]) -> None:
    async for text in stream:
        sys.stdout.buffer.write(text if isinstance(text, bytes) else text.encode(errors="replace"))
        sys.stdout.buffer.flush()


async def run(order: Mapping[str, Any]) -> int:
    # Made by hand, as the default runtime may be set to send commands to a remote server.
    runtime = boxlite.Boxlite(boxlite.Options(home_dir=_HOME))
    async with await runtime.create(options_for(order)) as box:
        program, *arguments = order["argv"]
        execution = await box.exec(
            program, arguments, env=list(order["environment"].items()), cwd=order["folder"]
        )
        await asyncio.gather(_pass_on(execution.stdout()), _pass_on(execution.stderr()))
        return int((await execution.wait()).exit_code)


def main() -> int:
    os.makedirs(_HOME, 0o700, exist_ok=True)
    with open(f"{_HOME}.lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # BoxLite allows one runtime a folder, so commands take turns
        try:
            return asyncio.run(run(json.loads(sys.argv[1])))
        except Exception as error:
            print(f"BoxLite failed: {error}")
            return _NOT_STARTED


if __name__ == "__main__":
    sys.exit(main())
