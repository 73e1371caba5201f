"""Load pickled DataFrames without letting the file name any function that it likes."""

import codecs
import datetime
import functools
import importlib
import pickle
import zoneinfo
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gym_exec.errors import DataError, ReadError
from gym_exec.market.read.archives import Member

_ALLOWED = {
    "builtins": "bytearray complex frozenset object range set slice",
    "collections": "OrderedDict",
    "copyreg": "_reconstructor",
    "datetime": "date datetime time timedelta timezone",
    "numpy": "dtype",
    "numpy._core.multiarray": "scalar",
    "numpy._core.numeric": "_frombuffer",
    "pandas": "Categorical CategoricalDtype CategoricalIndex DataFrame DatetimeIndex DatetimeTZDtype Index MultiIndex "
    "NA RangeIndex Series StringDtype TimedeltaIndex Timestamp Timedelta BooleanDtype Float32Dtype Float64Dtype "
    "Int8Dtype Int16Dtype Int32Dtype Int64Dtype UInt8Dtype UInt16Dtype UInt32Dtype UInt64Dtype",
    "pandas.arrays": "ArrowStringArray BooleanArray DatetimeArray FloatingArray IntegerArray StringArray "
    "TimedeltaArray",
    "pandas._libs.arrays": "__pyx_unpickle_NDArrayBacked",
    "pandas._libs.internals": "_unpickle_block",
    "pandas._libs.tslibs.nattype": "__nat_unpickle _nat_unpickle",
    "pandas._libs.tslibs.offsets": "BusinessDay Day Hour Minute Second",
    "pandas._libs.tslibs.timedeltas": "_timedelta_unpickle",
    "pandas.core.indexes.base": "_new_Index",
    "pandas.core.indexes.datetimes": "_new_DatetimeIndex",
    "pandas.core.internals.managers": "BlockManager SingleBlockManager",
    "pyarrow.lib": "_restore_array py_buffer type_for_alias",
    "zoneinfo": "ZoneInfo",
}
_HOMES = {(module.split(".")[0], name): module for module, names in _ALLOWED.items() for name in names.split()}
_PYTHON_2_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_QLIB_OBJECT = (
    "holds one of Qlib's own objects, such as a DatasetH, and those cannot be read. Pass Qlib's data directory (with "
    "calendars/ and features/) as bars=, or save the DataFrame that dataset.handler.fetch() gives."
)
_ARRAY = object()  # stands for numpy.ndarray, whose constructor can lay Python objects over raw bytes


def _empty_array(kind: object, shape: object, dtype: object) -> Any:
    return np.empty(0, np.int8)  # the state that follows in the pickle replaces all of it


def _zone_constructor(owner: object, name: str) -> Callable[..., zoneinfo.ZoneInfo]:
    if owner is not zoneinfo.ZoneInfo or name != "_unpickle":
        raise _RefusedError(name="builtins.getattr")
    return _named_zone


def _named_zone(name: str, *state: object) -> zoneinfo.ZoneInfo:
    return zoneinfo.ZoneInfo(name)


def _timestamp(value: int, freq: object, zone: Any, resolution: int = 10) -> pd.Timestamp:
    units: dict[int, Any] = {7: "s", 8: "ms", 9: "us", 10: "ns"}
    stamp = pd.Timestamp(np.datetime64(value, units[resolution]))
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(zone)


def _block(values: Any, placement: Any, ndim: int = 2) -> Any:
    return importlib.import_module("pandas._libs.internals")._unpickle_block(values, placement, ndim)


def _block_partial(function: object, *arguments: Any) -> Any:
    if function is not _block:
        raise _RefusedError(name="functools.partial")
    return functools.partial(_block)


# Narrow stand-ins for names that are too powerful to hand out, and for those that older versions wrote.
_STAND_INS: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): _ARRAY,
    ("numpy", "_reconstruct"): _empty_array,
    ("builtins", "getattr"): _zone_constructor,
    ("_codecs", "encode"): lambda text, encoding: codecs.latin_1_encode(text)[0],
    ("builtins", "bytes"): lambda: b"",
    ("functools", "partial"): _block_partial,
    ("pytz", "_p"): _named_zone,
    ("pytz", "_UTC"): lambda: datetime.UTC,
    ("pytz", "FixedOffset"): lambda minutes: datetime.timezone(datetime.timedelta(minutes=minutes)),
    ("pandas", "_unpickle_timestamp"): _timestamp,
    ("pandas", "new_block"): _block,
    **{("pandas", name): pd.Index for name in ("Int64Index", "UInt64Index", "Float64Index")},
}


class _RefusedError(ImportError):
    """The pickle names something that is not on the list."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Only the package is taken from the file: modules move between versions, and importing one runs its code.
        package = module.split(".")[0]
        key = _PYTHON_2_MODULES.get(package, package), name
        if key in _STAND_INS:
            return _STAND_INS[key]
        if key not in _HOMES:
            raise _RefusedError(name=f"{module}.{name}")
        home = importlib.import_module(_HOMES[key])
        return getattr(home, "_nat_unpickle" if name == "__nat_unpickle" and not hasattr(home, name) else name)


def load_frame(member: Member, *, trusted: bool) -> pd.DataFrame:
    try:
        loaded = pd.read_pickle(member.stream) if trusted else _Unpickler(member.stream).load()
    except (_RefusedError, ModuleNotFoundError) as refused:
        if "qlib" in (refused.name or "").split("."):
            raise DataError(f"{member.name}: {_QLIB_OBJECT}") from None
        if isinstance(refused, ModuleNotFoundError):
            raise DataError(f"{member.name}: the pickle needs a package that is not installed ({refused}).") from None
        raise ReadError(
            f"{member.name}: the pickle asks for {refused.name:.200}, which is not among the pandas, NumPy and datetime"
            " types that are allowed. Pickles can run code: pass trust_pickles=True only if you trust its source."
        ) from None
    except Exception as error:  # a damaged pickle can raise anything
        raise DataError(
            f"{member.name}: the pickle is cut off, damaged or from a version of pandas that this one cannot read "
            f"({type(error).__name__}: {error!s:.200}). Save it again, or as Parquet."
        ) from error
    if isinstance(loaded, pd.Series):
        return loaded.to_frame()
    if type(loaded).__module__.startswith("qlib."):
        raise DataError(f"{member.name}: {_QLIB_OBJECT}")
    if not isinstance(loaded, pd.DataFrame):
        raise DataError(f"{member.name}: the pickle holds a {type(loaded).__name__}, not a DataFrame.")
    return loaded
