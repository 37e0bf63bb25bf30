"""Defines the error that a tool raises when a call fails."""

from __future__ import annotations

import errno

_OS_CODES = {
    errno.ENOENT: "FILE_NOT_FOUND",
    errno.EACCES: "PERMISSION_DENIED",
    errno.EPERM: "PERMISSION_DENIED",
    errno.EISDIR: "IS_A_DIRECTORY",
    errno.ENOTDIR: "NOT_A_DIRECTORY",
    errno.ENOSPC: "NO_SPACE",
    errno.EDQUOT: "NO_SPACE",
    errno.EROFS: "READ_ONLY_FILESYSTEM",
    errno.ELOOP: "SYMLINK_DENIED",
}


class Refusal(Exception):
    """A Refusal is a failed tool call. It goes back to the model as the result, and the run continues."""

    def __init__(self, code: str, message: str, advice: str = "", **details: object) -> None:
        super().__init__(code, message)
        self.code, self.message, self.details = code, message, details
        self.advice = advice  # shown to the user, who can change settings that the model cannot

    @classmethod
    def of(cls, error: OSError, operation: str, path: object) -> Refusal:
        if not isinstance(path, str) or error.errno is None:
            return cls("TOOL_IO_ERROR", error.strerror or "An I/O operation failed.", operation=operation)
        return cls(
            _OS_CODES.get(error.errno, "FILESYSTEM_ERROR"),
            f"{error.strerror}: {path}",
            operation=operation,
            errno=errno.errorcode.get(error.errno, ""),
            errno_number=error.errno,
            path=path,
        )
