"""Passes the columns of a row to the parameters of the same names."""

import inspect
import re
from typing import Any, Callable, Dict, List, Optional, Tuple

Parameter = inspect.Parameter
CONTEXT_NAMES = ("context", "ctx")
WHOLE_ROW_NAMES = ("input", "row")
MAX_HEADERS = 64
MAX_SHOWN_CHARS = 60
BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def fold(name: str) -> str:
    """As with placeholders, `learning_rate` is the column `Learning Rate`."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def parameters_seen(function: Callable[..., Any]) -> List[Parameter]:
    """A decorator's own parameters, unless it passes on whatever it gets. Empty for what is written in C."""
    try:
        outer = list(inspect.signature(function, follow_wrapped=False).parameters.values())
    except ValueError:
        outer = None
    try:
        if outer is None or {parameter.kind for parameter in outer} >= set(STARRED):
            return list(inspect.signature(function).parameters.values())
    except ValueError:
        return []
    return outer


class Columns:
    """With `is_table` false, a function of one parameter gets a JSON object whole, whatever that is named."""

    def __init__(self, function: Callable[..., Any], is_table: bool) -> None:
        parameters = parameters_seen(function)
        self.takes_rest = any(parameter.kind == Parameter.VAR_KEYWORD for parameter in parameters)
        self.named = [parameter for parameter in parameters if parameter.kind not in STARRED]
        self.context_name = next((p.name for p in self.named if p.name in CONTEXT_NAMES), None)
        inputs = [parameter for parameter in self.named if parameter.name != self.context_name]
        self.required = [parameter.name for parameter in inputs if parameter.default is Parameter.empty]
        self.names = [parameter.name for parameter in inputs if parameter.kind != Parameter.POSITIONAL_ONLY]
        wants_whole = len(self.required) == 1 and (self.required[0] in WHOLE_ROW_NAMES or not is_table)
        self.is_possible = not wants_whole
        self.matches: Dict[Tuple[str, ...], Optional[Dict[str, str]]] = {}

    def match(self, header: Tuple[str, ...]) -> Optional[Dict[str, str]]:
        """The column of each parameter, or None unless every required parameter has one."""
        folded = [fold(column) for column in header]
        found = {name: name for name in self.names if name in header}
        for name in self.names:
            if name not in found and folded.count(fold(name)) == 1 and header[folded.index(fold(name))] not in found:
                found[name] = header[folded.index(fold(name))]
        if any(name not in found for name in self.required):
            return None
        if self.takes_rest and (found or not self.named):
            found.update({column: column for column in header if column not in found.values()})
        return found or None

    def keywords(self, row: Any, context: Callable[[], Any]) -> Optional[Dict[str, Any]]:
        """None if the input is to be passed whole."""
        if not self.is_possible or not isinstance(row, dict):
            return None
        header = tuple(row)
        if header not in self.matches:
            if len(self.matches) >= MAX_HEADERS:
                self.matches.clear()
            self.matches[header] = self.match(header)
        found = self.matches[header]
        if found is None:
            return None
        keywords = {name: row[column] for name, column in found.items()}
        if self.context_name is not None:
            keywords[self.context_name] = context()
        return keywords

    def explain(self, value: Any) -> str:
        """What the parameters got, for a function that seems to expect one for each of several values."""
        names = [p.name for p in self.named if p.kind in BY_POSITION and p.name in self.required]
        if len(names) < 2 or not isinstance(value, (list, dict)) or self.keywords(value, lambda: None) is not None:
            return ""
        shown = repr(value)
        shown = shown if len(shown) <= MAX_SHOWN_CHARS else shown[:MAX_SHOWN_CHARS] + "..."
        got = f"{names[0]} got the whole input, {shown}, and {names[1]} got the context"
        if isinstance(value, list):
            return f"{got}. Take one parameter, and unpack it: {', '.join(names)} = values"
        lacking = [name for name in self.required if fold(name) not in map(fold, value)]
        return (
            f"{got}. Columns are passed by name if every parameter has one, and there is none for {', '.join(lacking)}"
        )
