"""One answer serves several paths only where the policy cannot tell them apart."""

import itertools
import json
import random

import pytest
import regorus

from policyfs.policy.rego.config import load_chain
from policyfs.policy.rego.local import DEFAULT_RULE, LocalEvaluator
from tests.support import REPO, write_rego, write_tree

HEADERS = {"session-id": "a"}
PATHS = [
    *("/x/one", "/x/two", "/a", "/a/f", "/a/g", "/A/f", "/ab/f", "/b/f", "/b/a/f", "/x/y/z"),
    *("/a/x.log", "/a/x.LOG", "/b/x.log\n", "/a/\u212a", "/a/k", "/é/f", "/a/f.tmp", "/b/\udcff"),
    *("/data/workspace/a", "/data/workspace/a/f", "/data/workspace/ab/f", "/b/\ufffd"),
]
ONLY_TESTING = [
    'allow if startswith(input.path, "/a/")',
    "allow if not endswith(input.path, `.log`)",
    'allow if contains(input.path, "/\\u0061/")',
    'allow if { "é" != "e"; startswith(input.path, "/é/") }',
    'allow if endswith(lower(input.path), ".log")',
    'allow if endswith(lower(input.path), "/k")',
    'allow if endswith(input.path, "\ufffd")',
    'allow if input.path == "/a/f"',
    'allow if ("/a/f") != input.path',
    'allow if input.path in {"/a/f", 1}',
    'allow if input.path in {"/a/f", ["/a/g"]}',
    'closed := {0: "/a/f", false: "/b/f", "x": "/a/g"}\nallow if not input.path in closed',
    'closed := input.path in["/a/f"] if input.operation\nallow if closed != true',
    'allow if"/a/f"==input.path',
    "allow if regex.match(`(?i).*a.*f`, input.path)",
    'allow if { some each in ["/a/", "/b/"]; startswith(input.path, each) }',
    'ok := ["/a/", "/b/"]\nallow if startswith(input.path, ok[_])',
    'allow if every each in ["/a/", "/b/"] { not startswith(input.path, each) }',
    'allow if startswith(input.path, sprintf("/%s/", [input.mcp_headers["session-id"]]))',
    "allow if not startswith(input.path, input.mcp_headers.absent)",
    'next := "/f" if startswith(input.path, "/a") else := ".log"\n'
    "allow if endswith(input.path, next)",
    'allow if { p := input.path; q := lower(p); startswith(q, "/a/") }',
    'f(p) if g(1, p)\ng(_, q) if startswith(q, "/a/")\nallow if f(input.path)',
    'allow if startswith(object.get(input, "destination", input.path), "/a/")',
    'allow if not input.destination\nallow if endswith(input.destination, "/f")',
    'allow if { input.operation == "rm"; startswith(input.path, "/a/") }',
    "allow if regex.match(`(?i)\\.(log|tmp)$`, input.path)",
    "allow if regex.match(`^/[^/]+/f$`, input.path)",
    "allow if regex.match(`(?i)/k$`, input.path)",
    'allow if glob.match("/a/*.{log,tmp}", ["/"], input.path)',
    'allow if glob.match("*/a/*", null, input.path)',
]
SEEING_MORE = [
    "allow if count(input.path) == 4",
    'allow if not input.path in "/a/f"',
    'allow if input.path > "/b"',
    'allow if input.path = "/a/f"',
    'allow if input["path"] == "/a/f"',
    'allow if {"/a/f": true}[input.path]',
    'allow if "a" in split(input.path, "/")',
    'allow if "/a/f" in [input.path]',
    'allow if 0, input.path in ["/a/f"]',
    'allow if startswith("/a/f/g", input.path)',
    'allow if { startswith(input.path, "/a/", found); found }',
    'allow if { lower(input.path, out); out == "/a/f" }',
    'allow if { object.get(input, "path", "", out); out == "/a/f" }',
    'allow if object.get(input, ["path"], "") == "/a/f"',
    'allow if count(object.get(input, "absent", input.path)) == 4',
    "allow if input.path == input.destination",
    "allow if startswith(input.destination, input.path)",
    "allow if { p := input.path; count(p) == 4 }",
    "allow if { [p] := [input.path]; count(p) == 4 }",
    "allow if { some p in [input.path]; count(p) == 4 }",
    "p := input.path\nallow if count(data.mcp.filesystem.p) == 4",
    "f(p) := p\nallow if count(f(input.path)) == 4",
    "f(p) := 1 if false else := p\nallow if count(f(input.path)) == 4",
    'f("/a/f") := true\nallow if f(input.path)',
    'f(p, p) := true\nallow if f(input.path, "/a/f")',
    'f(p, [p]) := true\nallow if f(input.path, ["/a/f"])',
    'f(_) := "/a/f"\nallow if f(1, input.path)',
    "f(p) if g(p)\ng(q) if count(q) == 4\nallow if f(input.path)",
    "f(p) if count(p) == 4\nallow if data.mcp.filesystem.f(input.path)",
    'endswith(p, _) if count(p) == 4\nallow if endswith(input.path, "")',
    "lower(p) := count(p)\nallow if lower(input.path) == 4",
    'regex.match(_, p) if count(p) == 4\nallow if regex.match("", input.path)',
    'r if endswith(input.path, "f")\nallow if r with input.path as "/f"',
    'allow if contains(json.marshal(input), "/a/")',
    "allow if regex.match(`^/[[:upper:]]/`, input.path)",
    "allow if regex.match(`(a+)+/f$`, input.path)",
    'allow if input.path in {"a": "/a/f", "b": "/b/f"}',
    'allow if { not data.policyfs_noting; startswith(input.path, "/a/") }',
    'allow if { not data[concat("_", ["policyfs", "noting"])]; startswith(input.path, "/a/") }',
    "object.get() := 1\nallow if { object.get() == 1; count(input.path) == 4 }",
    'allow if { print("asked"); startswith(input.path, "/a/") }',
    'allow if glob.match("/[ab]/f", ["/"], input.path)',
    'allow if glob.match("/a/f", ["a"], input.path)',
]


@pytest.fixture
def runs(monkeypatch):
    """The documents that reach an engine."""
    documents, allows = [], LocalEvaluator.allows
    monkeypatch.setattr(
        LocalEvaluator, "allows", lambda self, text: documents.append(text) or allows(self, text)
    )
    return documents


def bare_engine(*policies):
    engine = regorus.Engine()
    for policy in policies:
        engine.add_policy_from_file(str(policy))

    def allows(operation, path, destination=None):
        fields = {"operation": operation, "path": path, "destination": destination}
        document = {key: text.replace("\udcff", "\ufffd") for key, text in fields.items() if text}
        engine.set_input(document | {"mcp_headers": HEADERS})
        try:
            return engine.eval_rule(DEFAULT_RULE) is True
        except RuntimeError:
            return False

    return allows


def agrees_in_any_order(load, expected):
    requests = [(operation, path) for operation in ("stat", "rm") for path in PATHS]
    requests += [("rename", *pair) for pair in itertools.product(PATHS[:8], repeat=2)]
    answers = {request: expected(*request) for request in requests}
    for seed in range(3):
        chain = load()
        for request in random.Random(seed).sample(requests, len(requests)):
            assert (chain.refusal(*request) is None) == answers[request], request
    return chain


def reuses_answers(chain, runs):
    chain.refusal("stat", "/x/one")
    chain.refusal("stat", "/x/one")  # the first may have added tests
    runs.clear()
    chain.refusal("stat", "/x/unmet")
    return not runs


@pytest.mark.parametrize("body", ONLY_TESTING + SEEING_MORE)
def test_answers_are_the_engines_own(tmp_path, runs, body):
    policy = write_rego(tmp_path / "p.rego", body)
    chain = agrees_in_any_order(
        lambda: load_chain(None, [str(policy)], HEADERS), bare_engine(policy)
    )
    assert reuses_answers(chain, runs) == (body in ONLY_TESTING)


@pytest.mark.parametrize("policy", sorted((REPO / "policies").glob("*.rego")), ids=lambda p: p.name)
def test_the_examples_reuse_answers(runs, policy):
    chain = agrees_in_any_order(
        lambda: load_chain(None, [str(policy)], HEADERS), bare_engine(policy)
    )
    assert reuses_answers(chain, runs)


@pytest.mark.parametrize(
    ("imported", "call"),
    [
        ("data.lib.short as f", "f(input.path)"),
        ("data.lib.short", "short(input.path)"),
        ("data.lib.regex", 'regex.match("", input.path)'),
    ],
)
def test_a_path_is_followed_into_other_modules(tmp_path, imported, call):
    files = {
        "lib.rego": "package lib\nshort(p) if count(p) == 4\n",
        "regex.rego": "package lib.regex\nmatch(_, p) if count(p) == 4\n" * ("regex" in call),
        "main.rego": f"package mcp.filesystem\nimport {imported}\nf(_) if false\nallow if {call}\n",
    }
    write_tree(tmp_path, {name: text for name, text in files.items() if text})
    expected = bare_engine(*tmp_path.iterdir())
    agrees_in_any_order(lambda: load_chain(None, [str(tmp_path)], HEADERS), expected)


@pytest.mark.parametrize(("mode", "combine"), [("all", all), ("any", any)])
@pytest.mark.parametrize("second", [ONLY_TESTING[1], SEEING_MORE[0]])
def test_every_evaluator_counts(tmp_path, mode, combine, second):
    failing = 'allow if { startswith(input.path, "/a"); 1 / 0 }\nallow if endswith(input.path, "f")'
    policies = [
        write_rego(tmp_path / f"{n}.rego", body) for n, body in enumerate((failing, second))
    ]
    entries = [{"url": f"file://{policy}"} for policy in policies]
    config = json.dumps({"filesystem": {"mode": mode, "policies": entries}})
    engines = [bare_engine(policy) for policy in policies]
    agrees_in_any_order(
        lambda: load_chain(config, [], HEADERS),
        lambda *request: combine(allows(*request) for allows in engines),
    )


def test_a_policy_that_reads_the_clock_is_always_asked(tmp_path, runs):
    policy = write_rego(tmp_path / "p.rego", "allow if time.now_ns() > 0")
    assert not reuses_answers(load_chain(None, [str(policy)], {}), runs)


@pytest.mark.parametrize("pattern", ["/.*" + r"(\w|\d|.)" * 6 + "x", "1+1?1?1?1?x", "1*1*1*x"])
def test_a_name_on_which_python_would_backtrack_goes_to_the_engine(tmp_path, runs, pattern):
    policy = write_rego(tmp_path / "p.rego", f"allow if not regex.match(`{pattern}`, input.path)")
    chain = load_chain(None, [str(policy)], {})
    assert chain.refusal("stat", "/a") is None
    runs.clear()
    assert chain.refusal("stat", "/b") is None
    assert not runs
    assert chain.refusal("stat", "/" + "1" * 255) is None
    assert len(runs) == 1


@pytest.mark.parametrize("other", ["allow(x) if x == 1", "allow[x] if x := input.absent"])
def test_a_namesake_of_the_rule_does_not_stop_a_policy_that_can_allow(tmp_path, other):
    policy = write_rego(tmp_path / "p.rego", f"{ONLY_TESTING[0]}\n{other}")
    agrees_in_any_order(lambda: load_chain(None, [str(policy)], HEADERS), bare_engine(policy))


REGEX_PIECES = r"a B / . \. \w \d \s \- ^ $ | ( (?: ) ? * + [a-c] [^/] [\w.-] [A-Z0-9] (?i) [ ] - &"
GLOB_PIECES = "a B / . * ** ? - {a,B} {a,} /**/ { } , [ ]"


@pytest.mark.parametrize(
    ("call", "pieces"),
    [
        ("regex.match(`%s`, input.path)", REGEX_PIECES),
        ('glob.match(`%s`, ["/"], input.path)', GLOB_PIECES),
        ("glob.match(`%s`, [], input.path)", GLOB_PIECES),
    ],
    ids=("regex", "glob", "dotted glob"),
)
def test_random_patterns_get_the_engines_answers(tmp_path, runs, call, pieces):
    chance, reusing = random.Random(1), 0
    for _ in range(300):
        pattern = "".join(chance.choices(pieces.split(), k=chance.randint(1, 5)))
        policy = write_rego(tmp_path / "p.rego", f"allow if {call % pattern}")
        chain, expected = load_chain(None, [str(policy)], HEADERS), bare_engine(policy)
        for _ in range(30):
            path = "/" + "".join(chance.choices("aaBb//.-1 \né", k=chance.randint(0, 4)))
            assert (chain.refusal("stat", path) is None) == expected("stat", path), (pattern, path)
        reusing += reuses_answers(chain, runs)
    assert reusing > 50
