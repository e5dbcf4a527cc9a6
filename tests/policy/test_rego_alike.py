"""One answer serves several questions only where the policy cannot tell them apart."""

import itertools

import pytest

from policyfs.policy.rego.config import load_chain
from tests.support import REPO, write_rego, write_tree

QUESTIONS = [
    *((each, None, None) for each in ("stat", "readdir", "writeFile", "appendFile")),
    *(("readFile", None, encoding) for encoding in ("buffer", "utf8")),
    ("rm", False, None),
]
STAT, READ = QUESTIONS[0], QUESTIONS[4]
READS = 'reads := {"stat", "readFile"}\n'
GROUPING = [
    'allow if startswith(input.path, "/a")',
    'allow if input.operation != "rm"',
    'allow if "rm" == input.operation',
    'allow if not input.operation in ["stat", "readFile"]',
    READS + "allow if input.operation in reads",
    "allow if input.recursive == false",
    'allow if object.get(input, "destination", input.path) == "/a/f"',
]
TELLING_APART = [
    'allow if input.operation == "stat"',
    'allow if input.operation == "st\\u0061t"',
    "allow if input.operation == `stat`",
    'allow if input.operation = "stat"',
    'allow if input.operation > "s"',
    'allow if input["operation"] == "stat"',
    'allow if startswith(input.operation, "read")',
    'allow if object.get(input, "operation", "") == "stat"',
    'allow if { op := input.operation; op == "stat" }',
    'allow if { some op in {"stat"}; input.operation == op }',
    'allow if 0, input.operation in ["stat", "readFile"]',
    'allow if input.operation in {concat("", ["st", "at"])}',
    'allow if input.operation in {"a": "stat"}',
    'allow if input.operation in {"stat", "readFile"} - {"stat"}',
    "allow if input.encoding",
    'allow if object.get(input, "encoding", false)',
    'allow if object.get(input, ["operation"], "") == "stat"',
    'object.get(a, _, _) := a.operation\nallow if object.get(input, "path", "") == "stat"',
    "allow if count(input) == 2",
    READS + 'allow if { reads := {"stat"}; input.operation in reads }',
    READS + 'allow if every reads in [{"stat"}] { input.operation in reads }',
    READS + 'f(reads) if input.operation in reads\nallow if f({"stat"})',
    READS + 'r if input.operation in reads\nallow if r with data.mcp as {"filesystem": {}}',
    'reads := {"stat", "readFile"} if false else := {"stat"}\nallow if input.operation in reads',
    'reads contains "stat"\nallow if input.operation in reads',
]


def classes_are_sound(chain):
    for path in ("/a/f", "/b/logs/x.log"):
        answers = {q: chain.refusal(q[0], path, None, *q[1:]) is None for q in QUESTIONS}
        for one, other in itertools.combinations(QUESTIONS, 2):
            if chain.as_seen(one) == chain.as_seen(other):
                assert answers[one] == answers[other], (one, other)


@pytest.mark.parametrize("body", GROUPING + TELLING_APART)
def test_only_plain_groupings_share_an_answer(tmp_path, body):
    chain = load_chain(None, [str(write_rego(tmp_path / "p.rego", body))], {})
    classes_are_sound(chain)
    assert (chain.as_seen(STAT) == chain.as_seen(READ)) == (body in GROUPING)


@pytest.mark.parametrize("name", ["input.operation as op", "input.operation", "input as op"])
def test_an_imported_input_is_told_apart(tmp_path, name):
    use = {"input.operation as op": "op", "input.operation": "operation"}.get(name, "op.operation")
    policy = tmp_path / "p.rego"
    policy.write_text(f'package mcp.filesystem\nimport {name}\nallow if {use} == "stat"\n')
    chain = load_chain(None, [str(policy)], {})
    assert chain.as_seen(STAT) != chain.as_seen(READ)


@pytest.mark.parametrize("policy", sorted((REPO / "policies").glob("*.rego")), ids=lambda p: p.name)
def test_the_examples_share_no_wrong_answer(policy):
    classes_are_sound(load_chain(None, [str(policy)], {"session-id": "a"}))


def test_a_file_that_may_be_listed_is_not_thereby_readable(root, mount):
    write_tree(root, {"f": "text"})
    view = mount(root, rego='allow if input.operation in {"stat", "readdir"}')
    assert [path.stat().st_size for path in view.iterdir()] == [4]
    with pytest.raises(PermissionError):
        (view / "f").read_text()
