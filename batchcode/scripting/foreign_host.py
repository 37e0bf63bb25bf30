"""Runs a Lua or Node script in its own interpreter, whose shim forwards each call over a pair of pipes."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from typing import IO, Any

from batchcode import codec
from batchcode.failure import Failure
from batchcode.scripting.request import camel
from batchcode.scripting.script_api import Script, ScriptApi

_SHIMS = os.path.dirname(__file__) + "/shims"
_EXIT_SECONDS = 3
_LUAS = ("lua", "lua5.5", "lua5.4", "lua5.3", "lua54", "lua53")
_ARITY = {"open_tab": 1, "tab_exists": 1, "resolve_model": 1, "render": 2}
_ARITY |= dict.fromkeys(("args", "current_workdir", "script_dir", "list_tabs", "list_models", "run"), 0)


def _interpreter(names: tuple[str, ...], least: tuple[int, int], advice: str) -> tuple[str, tuple[int, ...]]:
    causes = []
    for path in filter(None, map(shutil.which, names)):
        said = subprocess.run([path, "-v"], stdin=subprocess.DEVNULL, capture_output=True, check=False)
        found = re.search(rb"([0-9]+)\.([0-9]+)", said.stdout + said.stderr)
        version = tuple(map(int, found.groups())) if found else (0, 0)
        if version >= least:
            return path, version
        causes.append(f"{path} is version {version[0]}.{version[1]}, which is too old for this script.")
    cause = causes[0] if causes else f"There is no {names[0]} on PATH."
    hint = f"Install {names[0]} {least[0]}.{least[1]} or newer: {advice}."
    raise Failure("INTERPRETER_MISSING", cause, hint)


def _command(script: Script) -> list[str]:
    if not script.is_node:
        return [_interpreter(_LUAS, (5, 3), "`apt install lua5.4`")[0], f"{_SHIMS}/shim.lua"]
    typed = script.path.lower().endswith("ts")
    advice = "`conda install -c conda-forge nodejs`, or from nodejs.org"
    node, version = _interpreter(("node", "nodejs"), (22, 6) if typed else (18, 19), advice)
    stripping = ["--experimental-strip-types"] if typed and version < (23, 6) else []
    return [node, "--no-warnings", *stripping, f"{_SHIMS}/shim.mjs"]


def _lua(value: object) -> str:
    """Returns the value as a Lua literal, as Lua has no JSON reader."""
    if isinstance(value, str):
        data = value.encode(errors="surrogateescape")
        chars = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03}" for byte in data)
        return '"' + "".join(chars) + '"'
    if isinstance(value, dict):
        return "{" + ",".join(f"[{_lua(key)}]={_lua(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ",".join(map(_lua, value)) + "}"
    return "nil" if value is None else codec.compact(value)


def _camel_keys(value: Any) -> Any:
    if isinstance(value, list):
        return [_camel_keys(item) for item in value]
    return {camel(key): item for key, item in value.items()} if isinstance(value, dict) else value


def _serve(script: Script, api: ScriptApi, calls: IO[bytes], replies: IO[bytes]) -> bool:
    """Returns whether the script came to its end."""
    refusals: dict[str, Failure] = {}
    for line in calls:
        name, place, *arguments = codec.parse_tolerantly(line)
        if name == "done":
            return True
        if name == "failed":
            known = (failure for text, failure in refusals.items() if text in str(arguments[0]))
            raise next(known, None) or script.failure(codec.one_line(str(arguments[0]), 1000), place)
        try:
            reply = {"value": getattr(api, name)(*(*arguments, None, None)[: _ARITY[name]])}
        except Failure as failure:
            reply = {"error": failure.cause}
            refusals = {failure.cause: script.failure(f"Error: {failure.cause}", place, failure.next_step)}
        reply = {key: _camel_keys(value) for key, value in reply.items()} if script.is_node else reply
        replies.write(codec.encode_line(reply) if script.is_node else f"{_lua(reply)}\n".encode())
        replies.flush()
    return False


def _exit_status(child: subprocess.Popen[bytes], is_finished: bool) -> int:
    """Waits only briefly once the plan is whole, as Node can deadlock with its own threads while it exits."""
    with suppress(subprocess.TimeoutExpired):
        return child.wait(_EXIT_SECONDS if is_finished else None)
    return 0


def run_foreign(script: Script, api: ScriptApi) -> None:
    command = _command(script)
    (calls_in, calls_out), (replies_in, replies_out) = os.pipe(), os.pipe()
    with open(calls_in, "rb") as calls, open(replies_out, "wb", buffering=0) as replies:
        try:
            arguments = [*command, script.path, str(calls_out), str(replies_in)]
            environment = {**os.environ, "PWD": os.getcwd()}  # Lua has no other way to know it
            child = subprocess.Popen(arguments, stdout=2, pass_fds=(calls_out, replies_in), env=environment)
        finally:
            os.close(calls_out)
            os.close(replies_in)
        try:
            finished = _serve(script, api, calls, replies)
            status = _exit_status(child, finished)
        finally:
            child.kill()
            child.wait()
    if status or not finished:
        raise script.failure(f"It ended early, with exit status {status}; nothing was run.")
