"""Writes a Rego module out again, so that it means to regorus what the original means to OPA.

- OPA works out the operands of a `not` before it negates, so an absent field fails the whole rule.
  regorus would take the negation for true. The operands get statements of their own.
- OPA goes on to `else` when a function's value is undefined. The value moves into the body.
- Patterns are translated, and some functions give way to stand-ins (`functions.py`).

Each rule and statement follows a comment with the number of its line in the original.
"""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from policyfs.policy.levels import PolicyError
from policyfs.policy.rego import functions
from policyfs.policy.rego.syntax import Module, dotted, find, unwrap

_OPERATORS = {
    "Eq": "==",
    "Ne": "!=",
    "Lt": "<",
    "Le": "<=",
    "Gt": ">",
    "Ge": ">=",
    "Add": "+",
    "Sub": "-",
    "Mul": "*",
    "Div": "/",
    "Mod": "%",
    "Union": "|",
    "Intersection": "&",
}
_SCALARS = ("String", "RawString", "Number", "Bool", "Null")
_COMPREHENSIONS = ("ArrayCompr", "SetCompr", "ObjectCompr")


def original_line(rewritten: str, line: int) -> int:
    marks = [each for each in rewritten.split("\n")[:line] if re.fullmatch(r"#\d+", each)]
    return int(marks[-1][1:]) if marks else 1


class Rewriter:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._names = (f"policyfs_{number}" for number in itertools.count())
        self._rule: Any = None
        self._bound: set[str] = set()
        # With this import, OPA negates the operands too.
        self._hoists = "future.keywords.not" not in module.imports.values()
        imports = [
            f"import {self._term(each['refr'])}" + self._optional(" as ", each.get("as"))
            for each in module.tree["imports"]
        ]
        self.header = "\n".join([f"package {self._term(module.tree['package']['refr'])}", *imports])
        # Expressions that prepare each pattern which is not a constant, for a trial at load.
        self.trials: list[tuple[int, str]] = []
        self.text = self.header + "".join(map(self._definition, module.tree["rules"]))

    def _refuse(self, node: Any, reason: object) -> PolicyError:
        return PolicyError(f"{self._module.place(node)}: {reason}")

    def _optional(self, before: str, span: Any, after: str = "") -> str:
        return f"{before}{self._module.text(span)}{after}" if span else ""

    # Rules

    def _definition(self, rule: Any) -> str:
        kind, node = unwrap(rule)
        self._rule, self._bound = rule, self._module.names | self._named_outside_not(rule)
        start = f"\n#{node['span']['line']}\n"
        if kind == "Default":
            arguments = f"({self._list(node['args'])})" if node["args"] else ""
            name = self._term(node["refr"]) + arguments
            return f"{start}default {name} := {self._term(node['value'])}"
        kind, head = unwrap(node["head"])
        text, bodies = start + self._term(head["refr"]), node["bodies"]
        if kind == "Func":
            self._refuse_repeated_parameter(head)
            text += f"({self._list(head['args'])})"
        if head.get("key"):
            text += f" contains {self._term(head['key'])}"
        if any(not body["is_else"] for body in bodies[1:]):
            raise self._refuse(head, "this rule has several bodies; write a rule for each")
        text += self._branch(head.get("assign"), bodies[0] if bodies else None, len(bodies) > 1)
        for body in bodies[1:]:
            text += f" else{self._branch(body['assign'], body, True)}"
        if kind == "Compr" and "Var" not in head["refr"]:
            text += f"{start}{self._placeholder(head['refr'])} if false"
        return text

    def _placeholder(self, reference: Any) -> str:
        """To OPA, `a` is {} while `a.b` is undefined. regorus needs a rule `a["b"]` for that."""
        keys: list[str] = []
        while "Var" not in reference:
            kind, node = unwrap(reference)
            if kind == "RefDot":
                keys.append(json.dumps(node["field"][1]))
            elif _is_literal(node["index"]):
                keys.append(self._term(node["index"]))
            else:
                keys = ['"policyfs"']  # nothing is known of what lies below a variable
            reference = node["refr"]
        return self._term(reference) + "".join(f"[{key}]" for key in reversed(keys))

    def _branch(self, assign: Any, body: Any, has_others: bool) -> str:
        statements = [self._query(body["query"])] if body and body["query"]["stmts"] else []
        value = self._term(assign["value"]) if assign else ""
        if value and has_others and unwrap(assign["value"])[0] not in _SCALARS:
            statements.append(f"{(name := next(self._names))} := {value}")
            value = name
        condition = f" if {{{'; '.join(statements)}}}" if statements else ""
        return (f" := {value}" if value else "") + condition

    def _refuse_repeated_parameter(self, head: Any) -> None:
        for name, count in Counter(each["value"] for each in find(head["args"], "Var")).items():
            if count > 1 and name != "_":
                raise self._refuse(head, f"the parameter {name} stands twice; use two names and ==")

    # Statements

    def _query(self, query: Any) -> str:
        return ";".join(map(self._statement, query["stmts"]))

    def _statement(self, statement: Any) -> str:
        kind, node = unwrap(statement["literal"])
        texts: list[str] = []
        if kind == "SomeVars":
            texts.append(f"some {', '.join(map(self._module.text, node['vars']))}")
        elif kind == "SomeIn":
            texts.append(f"some {self._membership(node)}")
        elif kind == "Every":
            names = self._optional("", node["key"], ", ") + self._module.text(node["value"])
            domain = self._term(node["domain"])
            texts.append(f"every {names} in {domain} {{{self._query(node['query'])}}}")
        elif kind == "NotExpr":
            negated = self._negated(node, texts) if self._hoists else node["expr"]
            texts.append(f"not {self._condition(negated)}")
        else:
            texts.append(self._condition(node["expr"]))
        ending = "".join(map(self._with, statement.get("with_mods", ())))
        return f"\n#{node['span']['line']}\n" + "; ".join(text + ending for text in texts)

    def _condition(self, expression: Any) -> str:
        kind, node = unwrap(expression)
        if kind == "AssignExpr":
            sign = ":=" if node["op"] == "ColEq" else "="
            return f"{self._term(node['lhs'])} {sign} {self._term(node['rhs'])}"
        if kind == "Membership" and not node.get("key"):  # here, false is as good as undefined
            return self._membership(node)
        return self._term(expression)

    def _with(self, modifier: Any) -> str:
        sides = [self._term(modifier[side]) for side in ("refr", "as")]
        for name in functions.REWRITTEN.intersection(sides) - self._module.names:
            raise self._refuse(modifier, f"`with` cannot name {name}; wrap it in a function")
        return " with {} as {}".format(*sides)

    # Negation

    def _negated(self, negation: Any, statements: list[str]) -> Any:
        """The expression that is left to negate, once `statements` has taken its operands."""

        def hoisted(term: Any) -> Any:
            if term is None or _is_literal(term):
                return term
            if "Var" in term and term["Var"]["value"] not in self._module.names:
                return term  # a variable always has a value
            statements.append(f"{(name := next(self._names))} := {self._term(term)}")
            return {"Var": {"value": name}}

        def reference(term: Any) -> Any:
            """A reference stays inside the negation, but not what it is made from."""
            kind, node = unwrap(term)
            if kind not in ("RefDot", "RefBrack"):
                return term if kind == "Var" else hoisted(term)
            head, index = reference(node["refr"]), hoisted(node.get("index"))
            if index and "Var" in index and index is node["index"]:
                # regorus would run through all keys, if a later statement binds the variable.
                index = {"Var": {"value": f"[{self._term(index)}][0]"}}
            return {kind: node | {"refr": head, "index": index}}

        self._refuse_unbound(negation)
        kind, node = unwrap(negation["expr"])
        if kind == "Call":
            if dotted(node["fcn"]) == "print":
                return negation["expr"]
            return {
                kind: node | {"params": [*map(hoisted, node["params"])], "given": node["params"]}
            }
        if "op" in node or kind == "Membership":
            operand = reference if node.get("op") == "Eq" else hoisted
            sides = [side for side in ("lhs", "rhs", "key", "value", "collection") if side in node]
            return {kind: node | {side: operand(node[side]) for side in sides}}
        return reference(negation["expr"])

    def _named_outside_not(self, rule: Any) -> set[str]:
        """The names that a rule can bind: no `not` does, but a comprehension inside one may."""
        inner = [each for kind in _COMPREHENSIONS for each in find(rule, kind)]
        trees = [rule, *inner, *(each["query"] for each in find(rule, "Every"))]
        names = {each["value"] for tree in trees for each in find(tree, "Var", ["NotExpr"])}
        spans = [each[part] for each in find(rule, "Every") for part in ("key", "value")]
        return (names | {self._module.text(span) for span in spans if span}) - {"_"}

    def _refuse_unbound(self, negation: Any) -> None:
        for variable in find(negation["expr"], "Var", ["fcn", *_COMPREHENSIONS]):
            if variable["value"] not in self._bound:
                raise self._refuse(
                    negation,
                    f"nothing gives {variable['value']} a value outside this `not`; "
                    "to test all of a list, write `every item in list { not … }`",
                )

    # Terms

    def _list(self, terms: Iterable[Any]) -> str:
        return ", ".join(map(self._term, terms))

    def _membership(self, node: Any) -> str:
        members = self._list(filter(None, [node.get("key"), node["value"]]))
        return f"{members} in {self._term(node['collection'])}"

    def _term(self, term: Any) -> str:
        kind, node = unwrap(term)
        match kind:
            case "Var":
                return str(node["value"])
            case "Number":
                return self._module.text(node["span"])
            case "String" | "RawString" | "Bool" | "Null":
                return json.dumps(node["value"], ensure_ascii=False)
            case "Array":
                return f"[{self._list(node['items'])}]"
            case "Set":
                return f"{{{self._list(node['items'])}}}" if node["items"] else "set()"
            case "Object":
                pairs = (f"{self._term(k)}: {self._term(v)}" for _, k, v in node["fields"])
                return f"{{{', '.join(pairs)}}}"
            case "ArrayCompr":
                return f"[{self._term(node['term'])} |{self._query(node['query'])}]"
            case "SetCompr":
                return f"{{{self._term(node['term'])} |{self._query(node['query'])}}}"
            case "ObjectCompr":
                pair = f"{self._term(node['key'])}: {self._term(node['value'])}"
                return f"{{{pair} |{self._query(node['query'])}}}"
            case "RefDot":
                return f"{self._term(node['refr'])}.{node['field'][1]}"
            case "RefBrack":
                return f"{self._term(node['refr'])}[{self._term(node['index'])}]"
            case "UnaryExpr":
                return f"(0 - {self._term(node['expr'])})"
            case "BinExpr" | "BoolExpr" | "ArithExpr":
                left = self._term(node["lhs"])
                if unwrap(node["lhs"])[1].get("op") == node["op"]:
                    left = left[1:-1]  # a long sum must not nest deeply
                return f"({left} {_OPERATORS[node['op']]} {self._term(node['rhs'])})"
            case "Membership":
                operands = filter(None, [node.get("key"), node["value"], node["collection"]])
                name = "has_pair" if node.get("key") else "has"
                return f"data.{functions.PACKAGE}.{name}({self._list(operands)})"
            case "Call":
                return self._call(node)
        raise self._refuse(node, "OPA has no such expression")

    def _call(self, call: Any) -> str:
        builtin = self._module.builtin(call) or ""
        name = functions.IN_REGO.get(builtin) or self._term(call["fcn"])
        arguments = [*map(self._term, call["params"])]
        if builtin == "glob.match":
            name, arguments[:2] = "regex.match", [self._prepared("policyfs_glob", call, 0, 2)]
        elif (at := functions.REGEX_AT.get(builtin)) is not None:
            arguments[at] = self._prepared("policyfs_regex", call, at, at + 1)
        elif builtin == "sprintf":
            arguments[0] = self._prepared("policyfs_format", call, 0, 1)
        return f"{name}({', '.join(arguments)})"

    def _prepared(self, preparer: str, call: Any, start: int, end: int) -> str:
        given = call.get("given", call["params"])[start:end]
        if ... not in (values := [*map(_constant, given)]):
            try:
                return json.dumps(functions.PREPARERS[preparer](*values), ensure_ascii=False)
            except ValueError as error:
                raise self._refuse(call, error) from None
        sources = ", ".join(map(self._source, given))
        self.trials.append((call["span"]["line"], f"{preparer}({sources})"))
        return f"{preparer}({self._list(call['params'][start:end])})"

    def _source(self, term: Any) -> str:
        """For a variable that runs through a list, that list's items."""
        name = term.get("Var", {}).get("value")
        lists = [e["collection"] for e in find(self._rule, "SomeIn") if dotted(e["value"]) == name]
        lists += [
            e["domain"] for e in find(self._rule, "Every") if self._module.text(e["value"]) == name
        ]
        if len(lists) == 1 and not any(find(lists, "Call")):
            return f"{self._term(lists[0])}[_]"
        return self._term(term)


def _is_literal(term: Any) -> bool:
    kind, node = unwrap(term)
    return kind in _SCALARS or (kind in ("Array", "Set") and all(map(_is_literal, node["items"])))


def _constant(term: Any) -> Any:
    """The value of a scalar or a list of scalars, else `...`."""
    kind, node = unwrap(term)
    if kind == "Array":
        items = [*map(_constant, node["items"])]
        return ... if ... in items else items
    return node["value"] if kind in _SCALARS else ...
