"""Turns the values of NumPy and pandas into Python's own, and loses no label and no digit. It imports neither."""

import sys
from typing import Any, Iterable, List, Tuple


class Labelled:
    """The members of a JSON object, whose labels may repeat as a dict's could not."""

    def __init__(self, pairs: Iterable[Tuple[Any, Any]]) -> None:
        self.pairs = list(pairs)

    def items(self) -> List[Tuple[Any, Any]]:
        return self.pairs


def list_rows(frame: Any) -> List[Labelled]:
    """The index becomes the first columns, unless it has no name and counts the rows from 0."""
    index = frame.index
    if frame.columns.nlevels > 1:
        raise TypeError("a DataFrame's columns have several levels; give each one name, as .agg(n=('x', 'sum')) does")
    is_count = index.dtype.kind in "iu" and index.tolist() == list(range(len(index)))
    if index.names != [None] or (len(index) > 0 and not is_count):
        frame = frame.reset_index()
    columns = list(frame.columns)
    if not columns:
        return [Labelled([]) for _ in index]
    return [Labelled(zip(columns, row)) for row in frame.itertuples(index=False, name=None)]


def from_pandas(pandas: Any, value: Any) -> Any:
    if isinstance(value, pandas.DataFrame):
        return list_rows(value)
    if isinstance(value, pandas.Series):
        if value.index.nlevels > 1:
            raise TypeError("a Series whose labels are tuples has no JSON form; return its .reset_index()")
        return Labelled(value.items())
    if isinstance(value, (pandas.Interval, pandas.Period)):
        return str(value)
    return None if value is pandas.NaT or value is pandas.NA else value


def from_numpy(numpy: Any, value: Any) -> Any:
    if not isinstance(value, (numpy.ndarray, numpy.generic)):
        return value
    dtype = value.dtype
    if value is numpy.ma.masked or (dtype.kind not in "mM" and not dtype.names and dtype != numpy.longdouble):
        return value.tolist()
    if value.ndim > 0:
        return list(numpy.asarray(value) if isinstance(value, numpy.matrix) else value)
    if dtype.names:
        return Labelled((name, value[name]) for name in dtype.names)
    item = value.item()
    if dtype.kind == "M":
        # Python's own dates have no nanoseconds, so NumPy gives an integer for those.
        return str(value) if isinstance(item, int) else item
    if dtype.kind == "m":
        raise TypeError("timedelta64 has no JSON form; divide it by np.timedelta64(1, 's')")
    if float(item) != item and not numpy.isnan(item):
        raise TypeError("a long double has more digits than JSON's readers keep; convert it with float or str")
    return float(item)


def simplified(value: Any) -> Any:
    """The value itself if it belongs to neither. What is returned may hold more such values."""
    pandas, numpy = sys.modules.get("pandas"), sys.modules.get("numpy")
    value = from_pandas(pandas, value) if pandas else value
    return from_numpy(numpy, value) if numpy else value
