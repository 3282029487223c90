"""Make pickles refer to a class by its public module, so that its source file can move."""

from typing import Any


class _PublicModuleName(str):
    """A public module's name that, as a key of ``sys.modules``, finds the defining module.

    Pickle writes the text of ``cls.__module__``, but ``inspect.getsource`` reads the file of
    ``sys.modules[cls.__module__]``.
    """

    defining_module: str

    def __hash__(self) -> int:
        return hash(self.defining_module)

    def __eq__(self, other: object) -> bool:
        return other in (str(self), self.defining_module)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def set_public_module(cls: Any, public_module: str) -> None:
    """Make `cls` print and pickle as an attribute of `public_module`, and keep its source."""
    name, line_number = _PublicModuleName(public_module), cls.__firstlineno__
    name.defining_module = cls.__module__
    cls.__module__ = name  # this deletes __firstlineno__
    cls.__firstlineno__ = line_number
