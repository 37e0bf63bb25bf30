"""Runs the real CLI and notes its work. As a program: tally.py LOG ARGUMENT...

Each line of LOG is a kind, a size and a subject, parted by tabs. Syncs are noted but not carried out.
"""

import os
import sys

MARK = "tally-this-text"  # parsing any JSON that holds it is noted


def watch(log):
    import ctypes
    import json
    import types

    write, scan = os.write, json.JSONDecoder.raw_decode

    def note(kind, subject, size=0):
        write(log, f"{kind}\t{size}\t{subject}\n".encode())
        return 0

    def audit(event, given):
        if event == "open" and isinstance(given[0], str):
            note("open for writing" if given[2] & os.O_ACCMODE else "open for reading", given[0])

    def noted_write(descriptor, data):
        size = write(descriptor, data)
        note("write", os.path.realpath(f"/dev/fd/{descriptor}"), size)
        return size

    def noted_scan(decoder, text, *rest, **options):
        if MARK in text:
            note("parse", MARK, len(text))
        return scan(decoder, text, *rest, **options)

    sys.addaudithook(audit)
    os.write, json.JSONDecoder.raw_decode = noted_write, noted_scan
    os.fsync = os.fdatasync = lambda descriptor: note("sync", descriptor)
    ctypes.CDLL = lambda *_, **__: types.SimpleNamespace(syncfs=os.fsync)


if __name__ == "__main__":
    watch(os.open(sys.argv.pop(1), os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND))
    from batchcode.cli.main import run

    run()
