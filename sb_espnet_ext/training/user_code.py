"""Find the names that a user's Brain mentions: it may read those recipe keys and modules."""

import sys
import sysconfig
from collections.abc import Collection, Iterable
from types import CodeType, FunctionType, ModuleType

BASE_PACKAGES = {"sb_espnet_ext", "speechbrain", "typing"}
LIBRARY_DIRECTORIES = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


def find_mentioned_names(brain_class: type) -> set[str]:
    """Return the attribute names and strings in a Brain's own methods, and in what they use."""
    pending: list[object] = [
        base for base in brain_class.__mro__[:-1] if _get_package(base) not in BASE_PACKAGES
    ]
    own_packages, names, visited = set(map(_get_package, pending)), set(), {}
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            names.add(value)
        elif id(value) not in visited:
            visited[id(value)] = value
            pending += _list_parts(value, own_packages)
    return names


def _list_parts(value: object, own_packages: Collection[str]) -> Iterable[object]:
    if isinstance(value, tuple | list | set | frozenset | dict):
        return value
    if isinstance(value, CodeType):
        return [*value.co_names, *value.co_consts]
    if isinstance(value, classmethod | staticmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if not isinstance(value, FunctionType | ModuleType | type):
        return []
    if _get_package(value) not in own_packages and _is_library(_get_package(value)):
        return []
    if not isinstance(value, FunctionType):
        return [member for name, member in vars(value).items() if not name.startswith("__")]
    used_globals = map(value.__globals__.get, value.__code__.co_names)
    return [value.__code__, value.__defaults__, *used_globals, *vars(value).values()]


def _get_package(value: object) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__
    return str(name).partition(".")[0]


def _is_library(package: str) -> bool:
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_standard = package in sys.stdlib_module_names
    return is_standard or package in BASE_PACKAGES or file.startswith(LIBRARY_DIRECTORIES)
