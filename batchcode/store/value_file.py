"""Keeps a small named tuple as a JSON file with a format number, and checks its types when it is read."""

import functools
from collections.abc import Mapping
from typing import Any, Generic, TypeVar, get_args, get_origin, get_type_hints

from batchcode import codec, files
from batchcode.failure import Failure

T = TypeVar("T", bound=tuple[Any, ...])
_FORMAT = 1
_fields_of = functools.cache(get_type_hints)


def _to_json(value: Any) -> Any:
    if isinstance(value := value._asdict() if hasattr(value, "_asdict") else value, dict):
        return {name: _to_json(part) for name, part in value.items()}
    return list(map(_to_json, value)) if isinstance(value, tuple) else value


def _from_json(kind: Any, value: Any, name: str) -> Any:
    """Takes plain types, named tuples, `X | None`, `tuple[X, ...]` and `Mapping[str, X]`."""
    origin, parts = get_origin(kind), get_args(kind)
    if type(None) in parts:
        return None if value is None else _from_json(parts[0], value, name)
    if origin is tuple and isinstance(value, list):
        return tuple(_from_json(parts[0], each, name) for each in value)
    if origin is Mapping and isinstance(value, dict):
        return {key: _from_json(parts[1], each, name) for key, each in value.items()}
    if hasattr(kind, "_fields") and isinstance(value, dict):
        for missing in (each for each in kind._fields if each not in value):
            raise ValueError(f"it lacks {missing}")
        return kind(*(_from_json(part, value[key], key) for key, part in _fields_of(kind).items()))
    if kind is object or type(value) is kind or (kind is float and codec.is_integer(value)):
        return value
    raise ValueError(f"{name} has the wrong type")


class ValueFile(Generic[T]):
    """Reads and writes the files of one type. `code` and `next_step` make the error for a damaged one."""

    def __init__(self, kind: type[T], code: str, next_step: str) -> None:
        self._kind, self._code, self._next_step = kind, code, next_step

    def read(self, path: str) -> T | None:
        """Returns None only if there is no such file."""
        if (data := files.read(path)) is None:
            return None
        try:
            document = codec.parse(data)
            if not isinstance(document, dict) or document.get("format") != _FORMAT:
                raise ValueError(f"it is not an object of format {_FORMAT}")
            value: T = _from_json(self._kind, document, "it")
        except ValueError as error:
            raise self.damaged(path, codec.explain(error)) from None
        return value

    def damaged(self, path: str, reason: str) -> Failure:
        return Failure(self._code, f"{path} is damaged: {reason}.", self._next_step)

    def content(self, value: T) -> bytes:
        return codec.encode_line({"format": _FORMAT, **_to_json(value)})

    def write(self, path: str, value: T) -> None:
        """Returns once it would survive a power cut. The caller is the file's only writer."""
        files.replace(path, self.content(value))


def stems_in(folder: str) -> list[str]:
    """Returns the names of the folder's JSON files, without their ending."""
    return sorted(name.removesuffix(".json") for name in files.list_folder(folder) if name.endswith(".json"))
