"""Which questions about one path a policy cannot tell apart, so that one answer serves them all.

Most policies only test `input.operation` against fixed names: to one that groups `stat` with
`readFile`, a file that it has listed is also readable. Whatever is not plainly of that shape makes
every question distinct.
"""

import re
from collections.abc import Callable, Hashable
from typing import Any

from policyfs.policy.rego_tree import dotted, find

Question = tuple[str, bool | None, str | None]  # operation, recursive, encoding


def as_seen_by(modules: list[Any]) -> Callable[[Question], Hashable]:
    """Questions with equal results get the same answer on any one path."""
    trees = [module["ast"] for module in modules]
    fields = [each["field"][1] for each in find(trees, "RefDot") if _is_input(each["refr"])]
    source = "\n".join(module["source"]["contents"] for module in modules)
    fields += _fields_got(trees, source)
    groups = _operation_tests(trees, source)
    imported = [each["value"] for tree in trees for each in find(tree["imports"], "Var")]
    if (
        sum(each["value"] == "input" for each in find(trees, "Var")) != len(fields)
        or fields.count("operation") != len(groups)
        or "input" in imported
        or any(find(trees, "with_mods"))
    ):
        return lambda question: question
    return lambda question: (
        tuple(question[0] in group for group in groups),
        question[1] if "recursive" in fields else None,
        question[2] if "encoding" in fields else None,
    )


def _fields_got(trees: list[Any], source: str) -> list[str]:
    """Those in `object.get(input, "field", default)`, unless the policy redefines `object`."""
    calls = [each for each in find(trees, "Call") if dotted(each["fcn"]).startswith("object.")]
    if _mentions("object", source) != len(calls):
        return []
    arguments = [each["params"] for each in calls if dotted(each["fcn"]) == "object.get"]
    return [name for each in arguments if _is_input(each[0]) for name in _names(each[1:2]) or ()]


def _mentions(name: str, source: str) -> int:
    return len(re.findall(rf"\b{name}\b", source))


def _operation_tests(trees: list[Any], source: str) -> list[set[str]]:
    """For each comparison of `input.operation` with fixed names, those names."""
    groups = [
        _names([test[other]])
        for test in find(trees, "BoolExpr")
        for side, other in (("lhs", "rhs"), ("rhs", "lhs"))
        if test["op"] in ("Eq", "Ne") and _is_operation(test[side])
    ]
    collections = [
        test["collection"]
        for test in find(trees, "Membership")
        if test.get("key") is None and _is_operation(test["value"])
    ]
    variables = [each["Var"]["value"] for each in collections if "Var" in each]
    constants = _constants(trees)
    for collection in collections:
        name = collection.get("Var", {}).get("value")
        # Any other mention of the name could define it again or shadow it.
        if name in constants and _mentions(name, source) == variables.count(name) + 1:
            groups.append(_items(constants[name]))
        else:
            groups.append(_items(collection))
    return [group for group in groups if group]


def _constants(trees: list[Any]) -> dict[str, Any]:
    """The rules of the form `name := value`, with no condition."""
    found = {}
    for rule in (rule for tree in trees for rule in tree["rules"]):
        match rule:
            case {"Spec": {"head": {"Compr": head}, "bodies": []}} if head["assign"]:
                if "Var" in head["refr"]:
                    found[head["refr"]["Var"]["value"]] = head["assign"]["value"]
    return found


def _items(collection: Any) -> set[str] | None:
    literal = collection.get("Set") or collection.get("Array")
    return _names(literal["items"]) if literal else None


def _names(terms: list[Any]) -> set[str] | None:
    names = {term.get("String", {}).get("value", "") for term in terms}
    return names if all(name.isidentifier() for name in names) else None


def _is_input(term: Any) -> bool:
    return bool(term.get("Var", {}).get("value") == "input")


def _is_operation(term: Any) -> bool:
    access = term.get("RefDot")
    return bool(access and _is_input(access["refr"]) and access["field"][1] == "operation")
