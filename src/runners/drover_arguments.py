"""Passes the columns of a row to the parameters of the same names."""

import inspect
import re
from typing import Any, Callable, Dict, List, Optional, Tuple

Parameter = inspect.Parameter
CONTEXT_NAMES = ("context", "ctx")
WHOLE_ROW_NAMES = ("input", "row")
MAX_HEADERS = 64
MAX_SHOWN_CHARS = 60
MAX_LISTED_CHARS = 300
MAX_SLIPS = 2
BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def fold(name: str) -> str:
    """As with placeholders, `learning_rate` is the column `Learning Rate`."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def strip_to_letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())


def edit_distance(one: str, other: str) -> int:
    costs = list(range(len(other) + 1))
    for count, letter in enumerate(one, 1):
        above, costs = costs, [count]
        for at, other_letter in enumerate(other):
            costs.append(min(above[at] + (letter != other_letter), above[at + 1] + 1, costs[at] + 1))
    return costs[-1]


def is_near(name: str, column: str) -> bool:
    """As with placeholders, a column may have a slip for each three characters, and swapped letters are one slip."""
    wanted, given, allowed = strip_to_letters(name), strip_to_letters(column), min(MAX_SLIPS, len(column) // 3)
    if not given or abs(len(wanted) - len(given)) > allowed:
        return False
    return edit_distance(wanted, given) <= allowed or (allowed > 0 and sorted(wanted) == sorted(given))


def find_parameters(function: Callable[..., Any]) -> List[Parameter]:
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
        parameters = find_parameters(function)
        self.takes_rest = any(parameter.kind == Parameter.VAR_KEYWORD for parameter in parameters)
        self.named = [parameter for parameter in parameters if parameter.kind not in STARRED]
        self.context_name = next((p.name for p in self.named if p.name in CONTEXT_NAMES), None)
        inputs = [parameter for parameter in self.named if parameter.name != self.context_name]
        self.required = [parameter.name for parameter in inputs if parameter.default is Parameter.empty]
        self.names = [parameter.name for parameter in inputs if parameter.kind != Parameter.POSITIONAL_ONLY]
        wants_whole = len(self.required) == 1 and (self.required[0] in WHOLE_ROW_NAMES or not is_table)
        self.is_possible = not wants_whole
        self.first = inputs[0].name if inputs else ""
        self.matches: Dict[Tuple[str, ...], Optional[Dict[str, str]]] = {}

    def match(self, header: Tuple[str, ...]) -> Optional[Dict[str, str]]:
        """The column of each parameter, or None unless every required parameter has one."""
        folded = [fold(column) for column in header]
        found = {name: name for name in self.names if name in header}
        for name in self.names:
            if name not in found and folded.count(fold(name)) == 1 and header[folded.index(fold(name))] not in found:
                found[name] = header[folded.index(fold(name))]
        if not self.required and self.first in WHOLE_ROW_NAMES and self.first not in found:
            return None
        self.check(header, found)
        if any(name not in found for name in self.required):
            return None
        if self.takes_rest and (found or not self.named):
            found.update({column: column for column in header if column not in found.values()})
        return found or None

    def check(self, header: Tuple[str, ...], found: Dict[str, str]) -> None:
        """Refuses a row that would leave a parameter with its default, the whole row or the context by mistake."""
        spare = [column for column in header if column not in found.values()]
        near = {name: column for name in self.names if name not in found for column in spare if is_near(name, column)}
        lacking = [name for name in self.required if name not in found]
        is_partial = 0 < len(lacking) < len(self.required)
        # One likeness may be chance: `def f(params)` can want the whole of a row that has a column `param`.
        is_misspelled = self.first in near and (
            len(found) + len(near) > 1 or strip_to_letters(self.first) == strip_to_letters(near[self.first])
        )
        is_by_name = not lacking and bool(found or set(near) - {self.first})
        listed = f"The columns are: {', '.join(header)[:MAX_LISTED_CHARS]}"
        if near and (is_partial or is_misspelled or is_by_name):
            guesses = [f'there is no column for {name}; did you mean "{column}"?' for name, column in near.items()]
            raise TypeError(
                f"{' And '.join(guesses)} Spell them alike, or give such a column a parameter of its own. {listed}"
            )
        if is_partial:
            matched = ", ".join(name for name in self.required if name in found)
            raise TypeError(
                f"there is a column for {matched}, but there is none for {', '.join(lacking)}. Add a column or a "
                f"default, or take the whole row with (row, context). {listed}"
            )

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
        if len(names) < 2 or not isinstance(value, (list, dict)):
            return ""
        try:
            if self.keywords(value, lambda: None) is not None:
                return ""
        except TypeError:
            return ""  # The row was refused, and that error says why.
        shown = repr(value)
        shown = shown if len(shown) <= MAX_SHOWN_CHARS else shown[:MAX_SHOWN_CHARS] + "..."
        got = f"{names[0]} got the whole input, {shown}, and {names[1]} got the context"
        if isinstance(value, list):
            return f"{got}. Take one parameter, and unpack it: {', '.join(names)} = values"
        lacking = [name for name in self.required if fold(name) not in map(fold, value)]
        return (
            f"{got}. Columns are passed by name if every parameter has one, and there is none for {', '.join(lacking)}"
        )
