"""typing.NamedTuple, for a program that starts often.

The standard one compiles each annotation and then a constructor, for every class at every start: a tenth of
the time of one task. This one compiles a constructor once for each number of fields.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import NamedTuple as NamedTuple
else:
    from collections import namedtuple
    from functools import cache
    from types import FunctionType

    @cache
    def _pattern(count):
        return namedtuple("Pattern", [f"f{number}" for number in range(count)])

    class _Value(tuple):
        __slots__ = ()

        @classmethod
        def _make(cls, values):
            return cls(*values)

        def _replace(self, /, **changes):
            changed = tuple.__new__(type(self), map(changes.pop, self._fields, self))
            if changes:
                raise TypeError(f"{type(self).__name__} has no field {next(iter(changes))}")
            return changed

        def _asdict(self):
            return dict(zip(self._fields, self, strict=False))

        def __getnewargs__(self):
            return tuple(self)

        def __repr__(self):
            return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self._asdict().items())})"

    class _Maker(type):
        def __new__(cls, name, bases, namespace):
            if not bases:
                return super().__new__(cls, name, bases, namespace)
            lazy = namespace.get("__annotate_func__")  # from 3.14 on, without the __future__ import
            fields = tuple(lazy(1) if lazy else namespace.get("__annotations__", ()))
            defaults = {key: namespace[key] for key in fields if key in namespace}
            pattern = _pattern(len(fields))
            code = pattern.__new__.__code__.replace(co_varnames=("_cls", *fields))
            new = FunctionType(code, pattern.__new__.__globals__, name, tuple(defaults.values()))
            getters = {key: vars(pattern)[own] for key, own in zip(fields, pattern._fields, strict=True)}
            facts = {"__slots__": (), "__new__": new, "_fields": fields, "_field_defaults": defaults}
            return type(name, (_Value,), namespace | getters | facts)

    class NamedTuple(metaclass=_Maker):
        pass
