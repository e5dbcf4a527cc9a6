"""A local policy never allows what OPA denies. The real OPA is the judge.

For a larger run on new cases: POLICYFS_REGO_ROUNDS=50 pytest tests/policy/test_rego_opa.py
"""

import gc
import json
import os
import random
import re

import pytest

from policyfs.policy.levels import PolicyError
from policyfs.policy.rego import functions
from policyfs.policy.rego.config import load_chain
from policyfs.policy.rego.local import DEFAULT_RULE
from tests.policy import rego_cases
from tests.policy.calls import content
from tests.policy.opa_judge import judge, opa_eval
from tests.support import write_rego, write_tree

ROUNDS = int(os.environ.get("POLICYFS_REGO_ROUNDS", "0"))
SEEDS = [random.randrange(1 << 32) for _ in range(ROUNDS)] or [1]
HEAD = "package mcp.filesystem\n"
BLOCKING = HEAD + "allow if not input.path in data.lists.blocked\n"


@pytest.fixture(autouse=True, scope="module")
def free_engines():
    """Caught errors hold engines, which regorus lets only this thread free."""
    yield
    gc.collect()


@pytest.fixture(params=SEEDS)
def chance(request):
    return random.Random(request.param)


def test_every_function_gives_opas_result(tmp_path, chance):
    names = sorted(functions.AVAILABLE - functions.CHANGING - {"print"})
    assert names == sorted({*rego_cases.ARGUMENTS, *rego_cases.OTHER_CALLS})
    agreed, differences = judge(tmp_path, [rego_cases.calls(chance, name, 200) for name in names])
    assert not differences
    # Many arguments are bad on purpose, but no function may fail on all.
    assert not [name for name, results in zip(names, agreed, strict=True) if not any(results)]


@pytest.mark.parametrize("name", ["glob.match", "regex.match"])
def test_patterns_match_as_in_opa(tmp_path, chance, name):
    cases = [rego_cases.constant_pattern(chance, name, 40) for _ in range(400)]
    agreed, differences = judge(tmp_path, cases)
    assert not differences
    assert sum([True] in results and [False] in results for results in agreed) > 30


def test_not_treats_absent_fields_as_opa_does(tmp_path, chance):
    agreed, differences = judge(tmp_path, [rego_cases.negation(chance, 12) for _ in range(300)])
    assert not differences
    assert all(len(results) == 12 for results in agreed)
    assert sum([True] in results and [] in results for results in agreed) > 30


def glob(pattern, delimiters='["/"]'):
    return f'glob.match("{pattern}", {delimiters}, input.path)'


# A condition, a path on which it holds, and one on which it does not.
KNOWN = [
    (glob("**.crt"), "/p/d/server.crt", "/p/crt"),
    (glob("**secret**"), "/p/secrets/db.json", "/p/a"),
    (glob("/p/secrets/**", "[]"), "/p/secrets/db.json", "/p/a"),
    (glob("**/vault{,.*}"), "/p/vault", "/p/vaults"),
    (glob("/p/**/key"), "/p/key", "/p/akey"),
    (glob("**/*.{pem,key}"), "/é/é.key", "/p/key"),
    (glob("**/{*.pem,*.key}"), "/é/é.key", "/p/key"),
    (glob("**/{secrets,.ssh}/**"), "/p/.ssh/a", "/p/ssh/a"),
    (glob("/p/log[0-9]/*", "null"), "/p/log1/a/b", "/p/logs/a"),
    (r"regex.match(`^/[\w-.]+$`, input.path)", "/a-b.c", "/é"),
    (r"regex.match(`\d`, input.path)", "/3", "/٣"),
    (r"regex.match(`\bkey`, input.path)", "/ékey", "/akey"),
    ('lower(input.path) == "/id"', "/İD", "/ÍD"),
    ('lower(input.path) == "/\u03b1\u03c3"', "/\u0391Σ", "/\u03b1ς"),
    ("count(input.path) == 2", "/😀", "/ab"),
    ('"k" in split(input.path, "/")', "/p/k/a", "/p/kk"),
]


def test_everyday_conditions_load_and_agree(tmp_path):
    cases = [(f"result := {test}", [{"path": yes}, {"path": no}]) for test, yes, no in KNOWN]
    assert judge(tmp_path, cases) == ([[[True], [False]]] * len(KNOWN), [])


def test_the_engines_other_differences_are_mended(tmp_path):
    results = {
        'result if not input.mcp_headers.role in {"guest"}': [],
        'result if not startswith(input.destination, "/p/x/")': [],
        'result if not input.destination == "/p/x"': [True],
        'import future.keywords.not\nresult if not startswith(input.destination, "/")': [True],
        "result if 0, input.absent in []": [],
        "result if { not input.path[i] == 1; i = 0 }": [True],
        "group.deny if input.absent\nresult := count(group)": [0],
        "lower(_) := 5\nresult := lower(input.path)": [5],
        'result := n if count("😀", n)': [1],
        f"result := count([{', '.join(['input.path'] * 200)}])": [200],
    }
    cases = [(rules, [{"path": "/p"}]) for rules in results]
    assert judge(tmp_path, cases) == ([[each] for each in results.values()], [])


def test_a_mount_denies_what_opa_denies(mount, root):
    rego = f"""allow if {{ not {glob("**.crt")}; not endswith(input.path, "/guarded") }}
        allow if not input.mcp_headers.role in {{"guest"}}"""
    files = ["d/server.crt", "d/guarded", "d/open"]
    view = mount(write_tree(root, dict.fromkeys(files, "x")), rego=rego)
    assert [content(view / name) for name in files] == ["EACCES", "EACCES", "x"]


def refusal(path):
    with pytest.raises(PolicyError) as raised:
        load_chain(None, [str(path)], {})
    return str(raised.value)


@pytest.mark.parametrize(
    ("rules", "advice"),
    [
        (f"allow if {glob('/a[')}", r"write \["),
        (f"allow if {glob('/a', '`/`')}", 'such as ["/"]'),
        ("allow if regex.match(`a(?!b)`, input.path)", "use a second test"),
        ("allow if regex.match(`*.key`, input.path)", "put a backslash"),
        ('allow if regex.template_match("{a}", input.path, "{", "}")', "use regex.match"),
        ('allow if input.path == sprintf("%q", ["a"])', "%s, %v, %d"),
        ("allow if not input.path == data.blocked[_]", "every item in list"),
        ("allow if not startswith(input.path, data.blocked[i])", "every item in list"),
        ("same(a, a) := true", "two names"),
        ("allow if { input.path with count as 1 }", "wrap it in a function"),
        ('allow if { some p in bad; regex.match(p, input.path) }\nbad := ["a", "("]', "'('"),
        ('allow if every p in ["?"] { not glob.match(p, [], input.path) }', "regex.match"),
    ],
)
def test_what_cannot_agree_is_refused_with_its_line(tmp_path, rules, advice):
    message = refusal(write_rego(tmp_path / "p.rego", rules))
    assert message.startswith(f"{tmp_path}/p.rego:5: ")
    assert advice in message


@pytest.mark.parametrize(
    ("pattern", "yes", "no"),
    [("/a?b", "/aéb", "/a/b"), ("/[a-c0-9]", "/7", "/-"), ("/{*.pem,id}", "/a.pem", "/a/id")],
)
def test_the_spelling_offered_for_a_glob_works(tmp_path, pattern, yes, no):
    message = refusal(write_rego(tmp_path / "p.rego", f"allow if {glob(pattern)}"))
    offered = re.search(r"regex\.match\(.*\)", message)[0].replace("…", "input.path")
    case = (f"result := {offered}", [{"path": yes}, {"path": no}])
    assert judge(tmp_path, [case]) == ([[[True], [False]]], [])


def test_a_bad_pattern_in_a_request_denies_and_names_the_line(tmp_path):
    policy = write_rego(tmp_path / "p.rego", "allow if {\n\nnot regex.match(input.path, `a`)\n}")
    chain = load_chain(None, [str(policy)], {})
    assert chain.refusal("stat", "/b") is None
    assert f"{policy}:7: the regular expression '/['" in chain.refusal("stat", "/[").reason


@pytest.mark.parametrize(
    "files",
    [
        {"data.json": '{"lists": {"blocked": ["/a"]}}'},
        {"lists/any name.json": '{"blocked": ["/a"]}', "lists/more.yml": "other: 1"},
        {"lists/blocked/data.json": '["/a"]'},
        {"data.yaml": "base: &base\n  blocked: [/a]\nlists:\n  <<: *base\n"},
    ],
)
def test_data_files_are_loaded_as_opa_loads_them(tmp_path, files):
    write_tree(tmp_path, files | {"p.rego": BLOCKING})
    chain = load_chain(None, [str(tmp_path)], {})
    for path, allowed in {"/a": None, "/b": True}.items():
        assert opa_eval(tmp_path, DEFAULT_RULE, {"path": path}) is allowed
        assert (chain.refusal("stat", path) is None) == bool(allowed)


def test_yaml_values_are_opas(tmp_path):
    values = "[a, 'no', 2024-01-01, 1.2.3, 12, -1.5, true, null, ~, .env, 1e, 0x, '010', a:b, =]"
    write_tree(tmp_path, {"data.yaml": f"values: {values}\nkeys: {{80: a, true: b}}\n"})
    expected = json.dumps(opa_eval(tmp_path, "data", {}))
    write_rego(
        tmp_path / "p.rego", f'allow if {{"values": data.values, "keys": data.keys}} == {expected}'
    )
    assert load_chain(None, [str(tmp_path)], {}).refusal("stat", "/a") is None


def test_a_linked_folder_and_a_kubernetes_volume_load(tmp_path):
    files = {"volume/..1/p.rego": BLOCKING, "elsewhere/data.json": '{"blocked": ["/a"]}'}
    volume = write_tree(tmp_path, files) / "volume"
    for name, text in {"..data": "..1", "p.rego": "..data/p.rego", "lists": "../elsewhere"}.items():
        (volume / name).symlink_to(text)
    chain = load_chain(None, [str(volume)], {})
    assert [chain.refusal("stat", path) is None for path in ("/a", "/b")] == [False, True]


def test_changed_data_is_another_policy(tmp_path):
    def identity(data):
        write_tree(tmp_path, {"p.rego": BLOCKING, "data.json": data})
        return load_chain(None, [str(tmp_path)], {}).identity()

    assert identity("{}") == identity("{}") != identity('{"lists": 1}')


LAUGHS = f"a0: &a0 {'x' * 9999}\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)
)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.json": "{"}, "a.json: is not valid JSON"),
        ({"a.json": "[]"}, "a.json: must hold an object"),
        ({"a.json": '{"a": NaN}'}, "a.json: has a value that Rego lacks"),
        ({"a.json": '{"a": "\\ud800"}'}, "a.json: has a value that Rego lacks"),
        ({"a.json": '{"a": [1]}', "b.yaml": "a: [2]"}, "b.yaml: sets data.a, as another file"),
        ({"a.yaml": "mcp: {filesystem: {allow: true}}"}, "as the rule at"),
        ({"a.yaml": "a:\n- no\n"}, 'a.yaml: line 2: write "no"'),
        ({"a.yaml": ""}, "a.yaml: must hold an object"),
        ({"a.yaml": "~: 1"}, "line 1: a key cannot be null"),
        ({"a.yaml": "a: &a {x: 1}\nb:\n  x: 2\n  <<: *a"}, "line 4: put << before"),
        ({"a.yaml": "a: 010"}, 'write "010"'),
        ({"a.yaml": "a: 1\n---\nb: 2"}, "a.yaml: is not valid YAML"),
        ({"a.yaml": LAUGHS}, "a.yaml: is larger than 16 MiB"),
        ({"a.yaml": "- " * 2000}, "nested too deeply"),
        ({"MORE.REGO": HEAD + "allow := true"}, "MORE.REGO: OPA would skip this file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_data_file_is_refused(tmp_path, files, cause):
    assert cause in refusal(write_tree(tmp_path, files | {"p.rego": BLOCKING}))
