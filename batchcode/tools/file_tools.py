"""Implements the read_file, list_directory and write_file tools."""

import codecs
import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from batchcode import codec
from batchcode.documents.kinds import PLAIN_TEXT, START_BYTES, binary_hint, kind_of
from batchcode.documents.text import exact_encoding
from batchcode.settings.table import Settings
from batchcode.tools.path_policy import open_folder, open_listing, open_regular, replace_regular, within
from batchcode.tools.refusal import Refusal
from batchcode.tools.tool import INTEGER, TEXT, Arguments, Tool, ToolContext, WithMedia, spec

_LARGEST_PAGE = 64 << 20
_WITHOUT_FLOCK = threading.Lock()


def offset_of(arguments: Arguments) -> int:
    offset: int = arguments.get("offset") or 0
    if not 0 <= offset < 2**62:
        raise Refusal("INVALID_ARGUMENT", "offset must be 0 or a next_offset.")
    return offset


def decoded(data: bytes, encoding: str, offset: int = 0, is_last: bool = True) -> str:
    """Returns the whole characters in the bytes from `offset` of a file, or refuses what is not text."""
    if offset % len("\n".encode(encoding)):
        raise Refusal("UNSUPPORTED_FILE", "The offset is inside a character. Give 0 or a next_offset.")
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(data, is_last)
    except UnicodeDecodeError as error:
        if "\0" not in (text := data.decode(encoding, "replace")):
            wrong = f"The byte 0x{data[error.start]:02X} at {offset + error.start} is not {encoding.upper()}"
            inside = ", or the offset is inside a character" if offset and not error.start else ""
            message = f"{wrong}: the file is damaged or in a legacy code page{inside}."
            raise Refusal("UNSUPPORTED_FILE", message, "Save it as UTF-8.") from None
    if "\0" in text:
        raise Refusal("UNSUPPORTED_FILE", "The file is not text: it has a NUL.", "Convert it to text first.")
    return text


def _read_file(context: ToolContext, arguments: Arguments) -> dict[str, Any] | WithMedia:
    settings, offset, path = context.effective.settings, offset_of(arguments), arguments["path"]
    size = min(settings.max_read_bytes, _LARGEST_PAGE)

    def page_of(text: bytes) -> dict[str, Any]:
        return _bounded_page(settings, text[offset : offset + size + 1], "utf-8", offset)

    with open(context.paths.open_readable(path), "rb", buffering=0) as file:
        if kind_of(start := os.pread(file.fileno(), START_BYTES, 0), path) != PLAIN_TEXT:
            from batchcode.tools.read_document import read_document

            return read_document(context, file, path, offset, page_of)
        data = os.pread(file.fileno(), size + 1, offset)
    try:
        return _bounded_page(settings, data, exact_encoding(start), offset)
    except Refusal as refusal:
        hint = binary_hint(start, path)
        message = f"{path} is not text. {hint}" if hint else f"{path}: {refusal.message}"
        raise Refusal(refusal.code, message, "" if hint else refusal.advice) from None


def _bounded_page(settings: Settings, data: bytes, encoding: str, offset: int) -> dict[str, Any]:
    result = page = _page(data, encoding, min(settings.max_read_bytes, _LARGEST_PAGE), offset)
    whole = length = len(codec.compact(page))
    kept = len(content := page["content"])
    # An oversize page is cut here, not by the toolbox, so that it can say where to go on.
    while length > settings.max_tool_result_chars > 100 and kept > 1:
        kept = max(1, kept * settings.max_tool_result_chars // length - 1)
        result = {"truncated": True, "original_chars": whole, "excerpt": content[:kept]}
        result["next_offset"] = page["next_offset"] - len(content[kept:].encode(encoding))
        length = len(codec.compact(result))
    return result


def _page(data: bytes, encoding: str, size: int, offset: int) -> dict[str, Any]:
    more = len(data) > size
    text = decoded(data[:size], encoding, offset, not more)
    if more and not text:
        message = "One page cannot hold the next character."
        raise Refusal("READ_PAGE_TOO_SMALL", message, "Raise --max-read-bytes.")
    content, end = text if offset else text.removeprefix("\ufeff"), offset + len(text.encode(encoding))
    return {"content": content, "offset": offset, "next_offset": end, "truncated": more}


def _list_directory(context: ToolContext, arguments: Arguments) -> dict[str, Any]:
    real, offset = context.paths.readable(arguments["path"]), offset_of(arguments)
    listing = open_listing(real)
    try:
        with os.scandir(listing) as entries:
            names = sorted(entry.name for entry in entries if _is_listed(context, real, entry))
    finally:
        os.close(listing)
    page = names[offset : offset + context.effective.settings.max_directory_entries]
    while len(page) > 1 and len(codec.compact(page)) + 60 > context.effective.settings.max_tool_result_chars:
        del page[len(page) * 3 // 4 :]  # if the toolbox cut it instead, next_offset would be lost
    return {"entries": page, "next_offset": offset + len(page), "truncated": offset + len(page) < len(names)}


def _is_listed(context: ToolContext, folder: str, entry: os.DirEntry[str]) -> bool:
    path = os.path.join(folder, entry.name)
    allows = context.paths.allows
    return allows(path) and (not entry.is_symlink() or allows(os.path.realpath(path)))


@contextmanager
def write_lock(context: ToolContext, real: str) -> Iterator[None]:
    """Keeps other writers of a file out by locking its folder, as each write replaces the file itself."""
    with ExitStack() as held:
        folder = open_listing(os.path.dirname(real))
        held.callback(os.close, folder)
        while True:
            try:
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                context.deadline.sleep(0.005)
                continue
            except OSError:  # NFS locks no folders
                held.enter_context(_WITHOUT_FLOCK)
            break
        yield


def check_size(context: ToolContext, size: int) -> None:
    if size > (limit := context.effective.settings.max_write_bytes):
        message = f"{size} bytes are more than the limit of {limit}."
        raise Refusal("WRITE_TOO_LARGE", message, "Raise --max-write-bytes.")


def whole_text(context: ToolContext, real: str) -> tuple[str, str]:
    """Returns the text and the encoding of a file that is to be changed."""
    with open(open_regular(real), "rb") as file:
        check_size(context, os.fstat(file.fileno()).st_size)
        encoding = exact_encoding(data := file.read())
    return decoded(data, encoding), encoding


def save(context: ToolContext, real: str, data: bytes) -> dict[str, Any]:
    replace_regular(real, data, private=within(real, context.paths.workspace))
    context.on_artifact(real)
    return {"saved": real, "bytes": len(data)}


def _write_file(context: ToolContext, arguments: Arguments) -> dict[str, Any]:
    return write(context, arguments["path"], codec.utf8(arguments["content"]))


def write(context: ToolContext, path: str, data: bytes) -> dict[str, Any]:
    real = context.paths.writable(path)
    check_size(context, len(data))
    if within(real, context.paths.workspace):
        return save(context, real, data)
    os.close(open_folder(os.path.dirname(real), create=True, private=False))
    with write_lock(context, real):
        return save(context, real, data)


def _preview_write(context: ToolContext, arguments: Arguments) -> str:
    from batchcode.tools.diff import diff_of

    real, content = context.paths.writable(arguments["path"]), arguments["content"]
    check_size(context, codec.utf8_size(content))
    try:
        return diff_of(real, whole_text(context, real)[0], content)
    except FileNotFoundError:
        return diff_of(real, None, content)
    except (Refusal, OSError):
        return f"It replaces a file that cannot be shown as text.\n{diff_of(real, '', content)}"


_PAGED = {"path": TEXT}, {"offset": INTEGER}
_READ = spec(
    "read_file",
    "Read a text, picture, PDF, docx or xlsx file. If truncated, go on from next_offset.",
    *_PAGED,
)
_LIST = spec("list_directory", "List the names in a folder. If truncated, go on from next_offset.", *_PAGED)
READ_FILE = Tool(_READ, _read_file, repeatable=True)
LIST_DIRECTORY = Tool(_LIST, _list_directory, repeatable=True)
_WRITTEN = {"path": TEXT, "content": TEXT}
_IN_WORKSPACE = "Save text at a relative path, replacing any file there. The caller is told where it is."
_IN_ROOTS = (
    "Save text at a path, replacing any file there. A relative path starts where read_file's does "
    "if you may write there, and otherwise in your own workspace."
)
_WRITE_IN_ROOTS = Tool(spec("write_file", _IN_ROOTS, _WRITTEN), _write_file, preview=_preview_write)
WRITE_FILE: Tool = Tool(
    spec("write_file", _IN_WORKSPACE, _WRITTEN),
    _write_file,
    preview=_preview_write,
    variant=lambda settings, _: _WRITE_IN_ROOTS if settings.write_roots or settings.worktree else WRITE_FILE,
)
