"""Which questions about one path a policy cannot tell apart, so that one answer serves them all.

Most policies only test `input.operation` against fixed names: to one that groups `stat` with
`readFile`, a file that it has listed is also readable. Whatever is not plainly of that shape makes
every question distinct.
"""

from collections.abc import Callable, Hashable
from typing import Any

from policyfs.policy.rego.syntax import find, input_fields, is_input, mentions, names

Question = tuple[str, bool | None, str | None]  # operation, recursive, encoding


def as_seen_by(modules: list[Any]) -> Callable[[Question], Hashable]:
    """Questions with equal results get the same answer on any one path."""
    fields, groups = input_fields(modules), _operation_tests(modules)
    if fields is None or fields.count("operation") != len(groups):
        return lambda question: question
    return lambda question: (
        tuple(question[0] in group for group in groups),
        question[1] if "recursive" in fields else None,
        question[2] if "encoding" in fields else None,
    )


def _operation_tests(modules: list[Any]) -> list[set[str]]:
    """For each comparison of `input.operation` with fixed names, those names."""
    trees = [module["ast"] for module in modules]
    groups = [
        names([test[other]])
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
        if name in constants and mentions(name, modules) == variables.count(name) + 1:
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
    return names(literal["items"]) if literal else None


def _is_operation(term: Any) -> bool:
    access = term.get("RefDot")
    return bool(access and is_input(access["refr"]) and access["field"][1] == "operation")
