"""Provides the classes with which settings are declared, validated and masked."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Generic, TypeVar, overload

from batchcode import codec
from batchcode.failure import Failure, did_you_mean
from batchcode.settings.rules import Rule

T = TypeVar("T")


class Field(Generic[T]):
    """A Field declares one setting: its default, its validation rule, its help and whether it is secret."""

    def __init__(
        self,
        default: T,
        rule: Rule,
        help: str,
        *,
        secret: bool = False,
        sparse: bool = False,
        shapes: bool = False,
    ) -> None:
        self.default, self.rule, self.help, self.secret = default, rule, help, secret
        self.shapes = shapes  # another value would have given another answer
        self.sparse = sparse  # left out of profiles and views until someone sets it
        self.name = ""

    def __set_name__(self, table: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, values: None, table: type) -> Field[T]: ...
    @overload
    def __get__(self, values: object, table: type) -> T: ...
    def __get__(self, values: object, table: type) -> Field[T] | T:
        return self if values is None else self.default  # for type checkers: an instance holds every value

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    def check(self, value: object) -> None:
        accepted = self.rule.accepts(value)
        # A rule that takes names as text or as a list would take a quoted list for one name.
        if isinstance(value, str) and (not accepted or value.startswith("[")) and self._fits_unquoted(value):
            cause = f"{self.name} is given as text, in quotes."
            raise Failure("INVALID_CONFIG", cause, f"Remove the quotes around it. Use: {self.rule.prose}.")
        if not accepted:
            # Free text is never quoted: it may be a key that was put in the wrong place.
            harmless = not self.secret and (self.rule.choices or not isinstance(value, (str, dict, list)))
            given = codec.shorten(codec.compact(value), 20) if harmless else "the value given"
            raise Failure("INVALID_CONFIG", f"{self.name} cannot be {given}.", f"Use: {self.rule.prose}.")

    def _fits_unquoted(self, text: str) -> bool:
        try:
            value = codec.parse(text)
        except ValueError:
            return False
        return not isinstance(value, str) and self.rule.accepts(value)

    def show(self, value: object) -> object:
        if not self.secret:
            return self.rule.to_show(value)
        return "[SET]" if value else "[EMPTY]"


class SettingsTable:
    """A SettingsTable subclass declares settings as Field attributes; an instance holds their values."""

    fields: ClassVar[dict[str, Field[Any]]]
    _defaults: ClassVar[dict[str, object]]

    def __init_subclass__(cls) -> None:
        cls.fields = {name: field for name, field in vars(cls).items() if isinstance(field, Field)}
        cls._defaults = {name: field.default for name, field in cls.fields.items()}

    def __init__(self, values: Mapping[str, object]) -> None:
        vars(self).update(self._defaults, **values)
        self._given = frozenset(values)

    @classmethod
    def field(cls, name: str) -> Field[Any]:
        if name not in cls.fields:
            hint = did_you_mean(name, cls.fields)
            raise Failure("INVALID_CONFIG", f"{name} is not a setting.", f"{hint}CONFIG.md lists them all.")
        return cls.fields[name]

    @classmethod
    def validate(cls, values: Mapping[str, object]) -> None:
        for name, value in values.items():
            cls.field(name).check(value)

    @classmethod
    def from_caller(cls, values: Mapping[str, object]) -> dict[str, object]:
        """Checks values from a flag or JSON input and puts them in their stored form."""
        cls.validate(values)
        return {name: cls.fields[name].rule.to_store(value) for name, value in values.items()}

    @classmethod
    def without_secrets(cls, values: Mapping[str, object]) -> dict[str, object]:
        fields = (cls.fields[name] for name in values if name in cls.fields and not cls.fields[name].secret)
        return {each.name: value for each in fields if each.show(value := values[each.name]) == value}

    @classmethod
    def reference(cls) -> str:
        """Returns a Markdown table that documents every setting."""
        rows = ["| Setting | Default | Values | Meaning |", "|---|---|---|---|"]
        for name, field in cls.fields.items():
            default = "" if field.default in (None, "") else f"`{codec.compact(field.default)}`"
            meaning = field.help + " Shapes answers." * field.shapes
            rows.append(f"| `{name}` | {default} | {field.rule.prose} | {meaning} |")
        return "\n".join(rows)

    def values(self) -> dict[str, object]:
        """Returns the values that are set and the defaults of other non-sparse fields, in table order."""
        shown = (name for name, field in self.fields.items() if name in self._given or not field.sparse)
        return {name: getattr(self, name) for name in shown}

    def masked(self) -> dict[str, object]:
        return {name: self.fields[name].show(value) for name, value in self.values().items()}
