"""Runs cases on the real OPA, all in one call, and on the local evaluator."""

import contextlib
import json

from policyfs.policy.levels import PolicyError
from policyfs.policy.rego.local import LocalEvaluator
from tests.policy.servers import OPA
from tests.support import run


def opa_eval(folder, query, document):
    done = run(OPA, "eval", "--data", folder, "--stdin-input", query, input=json.dumps(document))
    assert done.returncode == 0, done.stdout[:2000] + done.stderr[:2000]
    found = json.loads(done.stdout).get("result")
    return found[0]["expressions"][0]["value"] if found else None


def _module(number, rules):
    """`outcome` is a list of the result, or empty if that is undefined."""
    return f"package case{number}\n{rules}\noutcome := [x | x := result]\n"


def _opa_outcomes(folder, asked):
    each = '[x | some one in input["{0}"]; x := data.case{0}.outcome with input as one]'
    rules = "".join(f"of[{number}] := {each.format(number)}\n" for number in asked)
    (folder / "all.rego").write_text(f"package all\n{rules}")
    return opa_eval(folder, "data.all.of", asked)


def _local_outcomes(policy, number, inputs):
    """Leaves out the inputs on which the policy fails."""
    evaluator = LocalEvaluator(str(policy), f"data.case{number}.outcome")
    for document in inputs:
        evaluator._engine.set_input_json(json.dumps(document))
        with contextlib.suppress(RuntimeError):
            yield document, json.loads(evaluator._engine.eval_rule_as_json(evaluator._rule))


def _canonical(value):
    """1 and 1.0 are one number, but 1 is not true."""
    return json.dumps(json.loads(json.dumps(value), parse_int=float), sort_keys=True)


def judge(folder, cases):
    """For each case, the results on which the engines agree; and all on which they differ.

    A refused policy and a failed request allow nothing, so OPA is not asked about them. It would
    crash on some of the globs.
    """
    local = {}
    for number, (rules, inputs) in enumerate(cases):
        (policy := folder / f"{number}.rego").write_text(_module(number, rules))
        try:
            local[number] = list(_local_outcomes(policy, number, inputs))
        except PolicyError:
            policy.unlink()
    asked = {number: [document for document, _ in pairs] for number, pairs in local.items()}
    expected = _opa_outcomes(folder, asked)
    agreed, differences = [[] for _ in cases], []
    for number, pairs in local.items():
        for (document, found), due in zip(pairs, expected[str(number)], strict=True):
            if _canonical(found) == _canonical(due):
                agreed[number].append(found)
            else:
                rules = cases[number][0]
                differences.append({"rules": rules, "input": document, "opa": due, "local": found})
    return agreed, differences
