"""A channel whose messages are files: in/SENDER.ID.txt comes in, and out/SENDER.ID.txt goes out."""

import time
from collections.abc import Mapping
from pathlib import Path

from batchcode.plugins import ChannelError, ChannelLimits, Incoming, IncomingFile, Listener, Outgoing


class Folder:
    """Uses the folder that the option `path` names. Move a whole file into in/, under an ID that is new."""

    limits = ChannelLimits(1_000_000, dedupe_seconds=float("inf"))  # a repeat writes the same file

    def __init__(self, options: Mapping[str, str], _secret: str) -> None:
        if not Path(options.get("path", "")).is_absolute():
            raise ChannelError("It needs --option=path=FOLDER, with an absolute path.")
        self._folder = Path(options["path"])

    def listen(self, listener: Listener) -> None:
        while listener.is_wanted:
            listener.alive(10)
            for file in sorted(self._folder.glob("in/*.*.txt")):
                sender = file.name.partition(".")[0]
                listener.received(Incoming(file.stem, sender, sender, file.read_text("utf-8-sig").strip()))
                file.unlink()  # the acknowledgement
            time.sleep(0.2)

    def send(self, message: Outgoing) -> None:
        (self._folder / "out").mkdir(exist_ok=True)
        (self._folder / "out" / f"{Path(message.chat).name}.{message.id}.txt").write_text(
            message.text, "utf-8"
        )

    def download(self, file: IncomingFile) -> bytes:
        raise ChannelError("It has no attachments.", is_final=True)
