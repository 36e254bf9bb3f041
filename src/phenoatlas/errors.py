"""The one error a user's mistake raises."""

from collections.abc import Collection, Iterable
from importlib.util import find_spec


class InputError(ValueError):
    """Something about the input or the options is wrong; the message says what, and how to mend it."""


def listing(items: Iterable[object], most: int = 12) -> str:
    """Name the first few items, for a message."""
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"Unknown {option} {value!r}. Choose from: {', '.join(choices)}.")


def check_installed(feature: str, extra: str, modules: Iterable[str]) -> None:
    """Look for the modules without importing them."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(f'{feature} needs {" and ".join(missing)}. In the clone, run: pip install ".[{extra}]"')
