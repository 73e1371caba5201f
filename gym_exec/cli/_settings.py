"""``--set name=value``, for every command that takes it."""

import ast
import json
from typing import Any

from gym_exec.errors import ArgumentError

# These take text even where it looks like a number, as the ticker 600000 does.
_ALWAYS_TEXT = ("instrument", "encoding")


def parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    """Each value is JSON, Python's ``True``, ``False`` or ``None``, or else text."""
    settings: dict[str, Any] = {}
    for pair in pairs or ():
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not equals or not name:
            raise ArgumentError(f"--set {pair!r} must be a name and a value, such as --set dayfirst=true.")
        try:
            value = json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
        except ValueError:
            value = _python_literal(name, text) if text.startswith(("{", "[", "(")) else text
        settings[name] = text if name in _ALWAYS_TEXT and not isinstance(value, str) else value
    return settings


def _python_literal(name: str, text: str) -> Any:
    """Error messages spell their advice as Python does, and people paste it."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        raise ArgumentError(
            f"""--set {name}={text} is not JSON. Quote it, as in --set 'columns={{"close": "Last"}}'."""
        ) from None
