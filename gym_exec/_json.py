"""Python values as JSON."""

import datetime
import json
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Json = dict[str, Any]


def json_form(value: object) -> Any:
    """The ``default`` of ``json.dumps``, for NumPy's values, paths, dates and any mapping."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def as_json(value: object, default: Callable[[object], Any] = json_form) -> Any:
    """``value`` as it reads back from strict JSON. Raises ``TypeError`` or ``ValueError`` if it has no such form."""
    return json.loads(json.dumps(value, default=default, allow_nan=False))
