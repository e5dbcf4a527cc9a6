"""Proves that a policy learns about a path only by testing it, and finds those tests.

A path may be tested, lowered, given a local name or passed to the policy's own functions. Any other
use ends the proof. A name that holds a path anywhere is taken to hold one everywhere.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from policyfs.policy.rego.syntax import dotted, find, input_fields, is_builtin, is_input

_PATH_FIELDS = ("path", "destination")
# By builtin: the number of arguments, and the positions of the path and of the operand.
_TESTS = {
    **dict.fromkeys(("startswith", "endswith", "contains"), (2, 0, 1)),
    "regex.match": (2, 1, 0),
    "glob.match": (3, 2, 0),
}
_BUILTINS = (*_TESTS, "lower", "object.get")
_QUOTED = ("String", "RawString")  # their spans leave the quotes out
_OPERANDS = (
    *_QUOTED,
    "Var",
    "RefDot",
    "RefBrack",
    "Call",
    "Set",
    "Array",
)  # not Object: its span is wrong


class Site(NamedTuple):
    """A test of a path, and the bytes of the source that give what it is tested against."""

    kind: str  # a builtin, == or in
    file: str
    start: int
    end: int


class Flow(NamedTuple):
    sites: list[Site]
    lowers: bool


class _Escapes(Exception):
    pass


def path_flow(modules: list[Any]) -> Flow | None:
    """None if the policy may learn more than its tests tell."""
    imports = [each for module in modules for each in module["ast"]["imports"]]
    if input_fields(modules) is None or any(each.get("as") for each in imports):
        return None
    tracker = _Tracker(modules)
    try:
        flow = tracker.follow()
    except (_Escapes, RecursionError):
        return None
    imported = {_last_name(each["refr"]) for each in imports}
    builtins = {part for builtin in _BUILTINS for part in builtin.split(".")}
    if imported & (tracker.holders | builtins) or builtins & tracker.functions.keys():
        return None  # a name may mean something else than we took it for
    return flow


class _Tracker:
    def __init__(self, modules: list[Any]) -> None:
        self._modules = modules
        self._file, self._sites, self._lowers = "", set[Site](), False
        self.holders: set[str] = set()
        self.functions: dict[str, list[Any]] = {}  # by last name, the parameters of each definition
        for head in find([module["ast"]["rules"] for module in modules], "Func"):
            self.functions.setdefault(_last_name(head["refr"]), []).append(head["args"])

    def follow(self) -> Flow:
        known = None
        while known != self.holders:
            known, self._sites = set(self.holders), set()
            for module in self._modules:
                self._file = module["source"]["file"]
                self._without_path(module["ast"]["rules"])
        return Flow(list(self._sites), self._lowers)

    def _without_path(self, tree: Any) -> None:
        if self._is_path(tree):
            raise _Escapes

    def _is_path(self, tree: Any) -> bool:
        """Visits all that is in the tree, and tells whether the whole may be a path."""
        match tree:
            case {"Var": {"value": name}}:
                return name in self.holders
            case {"RefDot": {"refr": above, "field": [_, field]}} if is_input(above):
                return field in _PATH_FIELDS
            case {"Call": {"fcn": function, "params": arguments}}:
                return self._call(function, arguments)
            case {"Expr": {"expr": condition}} | {"NotExpr": {"expr": condition}}:
                self._is_path(condition)  # every string is true
            case {"AssignExpr": {"op": "ColEq", "lhs": {"Var": _} as name, "rhs": value}}:
                if self._is_path(value):
                    self._hold(name)
            case {"BoolExpr": {"op": "Eq" | "Ne", "lhs": left, "rhs": right}}:
                if self._is_path(left):
                    self._test("==", right)
                elif self._is_path(right):
                    self._test("==", left)
            case {"Membership": {"key": None, "value": value, "collection": collection}}:
                if self._is_path(value):
                    self._test("in", collection)
                else:
                    self._without_path(collection)
            case {"Func": head}:
                names = [each["Var"]["value"] for each in head["args"] if "Var" in each]
                if any(names.count(name) > 1 for name in self.holders.intersection(names)):
                    raise _Escapes  # f(x, x) compares its arguments
                patterns = [each for each in head["args"] if "Var" not in each]
                self._without_path([head["refr"], head["assign"], patterns])
            case dict() | list():
                for part in tree.values() if isinstance(tree, dict) else tree:
                    self._without_path(part)
        return False

    def _call(self, function: Any, arguments: list[Any]) -> bool:
        name, count = dotted(function), len(arguments)
        if name == "object.get" and count >= 3 and is_input(arguments[0]):
            self._without_path(arguments[3:])
            gets_path = self._is_path(arguments[2]) | (dotted(arguments[1]) in _PATH_FIELDS)
            if gets_path and count > 3:
                raise _Escapes  # into the output argument
            return gets_path
        paths = [at for at, argument in enumerate(arguments) if self._is_path(argument)]
        if not paths:
            return False
        if name == "lower" and count == 1:
            self._lowers = True
            return True
        if name in _TESTS:
            wanted, path_at, operand_at = _TESTS[name]
            if (count, paths) != (wanted, [path_at]):
                raise _Escapes
            if name == "glob.match" and not _has_plain_delimiters(arguments[1]):
                raise _Escapes
            self._test(name, arguments[operand_at])
        else:
            for parameter in self._parameters(function, paths):
                self._hold(parameter)
        return False

    def _parameters(self, function: Any, positions: list[int]) -> Iterator[Any]:
        """A plain name only: a dotted one could be a builtin's as well as ours."""
        name = dotted(function)
        if "." in name or is_builtin(name) or name not in self.functions:
            raise _Escapes
        for parameters in self.functions[name]:
            if positions[-1] >= len(parameters):
                raise _Escapes
            yield from (parameters[at] for at in positions)

    def _hold(self, term: Any) -> None:
        if "Var" not in term:
            raise _Escapes
        self.holders |= {term["Var"]["value"]} - {"_"}

    def _test(self, kind: str, operand: Any) -> None:
        self._without_path(operand)
        ((shape, node),) = operand.items()
        if shape not in _OPERANDS:
            raise _Escapes
        quote, span = shape in _QUOTED, node["span"]
        self._sites.add(Site(kind, self._file, span["start"] - quote, span["end"] + quote))


def _has_plain_delimiters(term: Any) -> bool:
    items = term["Array"]["items"] if "Array" in term else None
    return "Null" in term or (
        items is not None
        and all(each.get("String", {}).get("value") in ("/", ".") for each in items)
    )


def _last_name(reference: Any) -> str:
    return dotted(reference).rpartition(".")[2]
