"""Options and policy files that cannot be used: exit 2, one line with the cause, no mount."""

import json
from pathlib import Path

import pytest

from policyfs.policy.levels import PolicyError
from policyfs.policy.options import Options
from policyfs.policy.policy import Policy
from tests.policy.calls import level
from tests.support import is_mounted, policyfs, run, write_levels, write_tree

VERSION_1 = Path(__file__).with_name("version-1.json")  # never edit it: such files must always load
HEAD = "package mcp.filesystem\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "no root"),
        ("absent", "absent: No such file"),
        ("root/file", "not a folder"),
        ("/", "--insecure-open"),
        ("to-top", "--insecure-open"),
        ("root/.ssh/keys", "is itself hidden"),
        ("-c levels.json root/closed/sub", "is itself protected"),
        ("view/inner", "inside the mountpoint"),
        ("--insecure-open -c levels.json", "separator"),
        ("--not-secret /etc root", "--not-secret: pattern '/etc' is absolute"),
        ("--mcp-header session root", "KEY=VALUE"),
        ("-c absent.json root", "absent.json: No such file"),
        ("-c root root", "Is a directory"),
        ("-c broken root", "broken: is not valid JSON"),
        ("-c levels.json -c levels.json root", "only once"),
        ("--rego broken root", "broken:1"),
        ("--rego absent.rego root", "absent.rego: No such file"),
        ("--policies-json {} root", '"filesystem"'),
    ],
)
def test_mount_exits_2_with_one_line(tmp_path, root, arguments, cause):
    write_tree(root, {"file": "", ".ssh/keys/": "", "closed/sub/": "", "../broken": "{\n"})
    write_levels(tmp_path / "levels.json", {"closed": "protected", "a/b": "hidden"})
    (tmp_path / "to-top").symlink_to("/")
    (tmp_path / (arguments if arguments.startswith("view") else "view")).mkdir(parents=True)
    done = policyfs("mount", *arguments.split(), "view", cwd=tmp_path)
    if mounted := is_mounted(tmp_path / "view"):
        run("fusermount3", "-uz", tmp_path / "view")
    assert (done.returncode, done.stdout, mounted) == (2, "", False)
    (line,) = done.stderr.splitlines()
    assert cause in line


@pytest.fixture
def refusal(root, tmp_path):
    """refusal(option, text) saves the text as the option's file and returns the message."""

    def load(option, text):
        path = write_tree(tmp_path, {"given": text}) / "given"
        value = [str(path)] if option == "rego" else str(path)
        with pytest.raises(PolicyError) as raised:
            Policy(Options(roots=[str(root)], **{option: value}))
        (line,) = str(raised.value).splitlines()
        assert line.startswith(str(path))
        return line

    return load


@pytest.mark.parametrize(
    "option",
    [
        {"rego": [""]},
        {"level_file": ""},
        {"policies_json": ""},
        {"policies_json": '{"filesystem": {"policies": [{"url": "file://"}]}}'},
    ],
)
def test_an_empty_policy_path_is_refused(root, monkeypatch, option):
    monkeypatch.chdir(write_tree(root, {"planted.rego": HEAD + "allow := true"}))
    with pytest.raises(PolicyError, match="empty"):
        Policy(Options(roots=[str(root)], **option))


def second_rule(**changes):
    good = {"pattern": "a", "level": "hidden"}
    return json.dumps({"version": 1, "rules": [good, good | changes]})


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        (" ", "is empty"),
        ("/etc/passwd", "is absolute"),
        ("C:\\Users", "is absolute"),
        ("a/./b", "'.' segment"),
        ("./", "'.' segment"),
        ("/secrets", 'write "./secrets"'),
        ("~/.aws/config", 'write "./.aws/config"'),
        ("config\tokens.yml", 'write "config/tokens.yml"'),
        ("my\\ file", 'write "my file"'),
        ("secrets # prod", 'write "secrets"'),
        ("secrets #prod", 'write "secrets"'),
        ("a/../b", "'..' segment"),
        ("~/.ssh", "'~' segment"),
        ("a//b", "empty segment"),
        ("$HOME/a", "'$'"),
        ("[ab]", "'['"),
        ("*.{a,b}", "'{'"),
        ("a**", "** inside a segment"),
        ("a" * 5000, "longer than 4096"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_pattern_is_named_with_its_rule(refusal, pattern, cause):
    for changes in ({"pattern": pattern}, {"except": [pattern]}):
        line = refusal("level_file", second_rule(**changes))
        assert "rule 2: pattern" in line and cause in line


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not valid JSON"),
        ('{"version": 1,\n"rules": [],}', "line 2"),
        ("[]", "must be a JSON object"),
        ('{"rules": []}', "'version' is missing"),
        ('{"version": 3, "rules": []}', "version 3 is not supported"),
        ('{"version": true, "rules": []}', "not supported"),
        ('{"version": 1, "rules": [], "rules": []}', "'rules' twice"),
        ('{"version": 1, "rules": {}}', "must be a list"),
        ('{"version": 1, "rules": ["a"]}', "rule 1: must be a JSON object"),
        (second_rule(level="secret"), "rule 2: unknown level 'secret'"),
        (second_rule(pattern=None), "rule 2: 'pattern' must be a string"),
        (second_rule(excpet=[]), "rule 2: unknown key 'excpet'"),
        (second_rule(**{"except": "a"}), "rule 2: 'except' must be a list"),
        (second_rule(x=1).replace('"x"', '"level"'), "rule 2: has the key 'level' twice"),
        (second_rule().encode("utf-16"), "save it as UTF-8"),
        ("[" * 100_000, "nested too deeply"),
        (" " * (2 << 20), "larger than 1 MiB"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_level_file_is_refused(refusal, text, cause):
    assert cause in refusal("level_file", text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEAD + "allow if {\n", "given:3"),
        (HEAD + "allow { true }", "`if`"),
        (HEAD + "permit := true", "no rule data.mcp.filesystem.allow"),
        ("package other\nallow := true", "no rule data.mcp.filesystem.allow"),
        (HEAD + 'allow if {\ninput.path == "a"\nnope(1) }', "given:4: the function nope"),
        (HEAD + 'allow if { input.path; crypto.sha256("a") }', "crypto.sha256"),
        (HEAD + 'allow if { input.path; io.jwt.decode("a") }', "io.jwt.decode"),
        (HEAD + "allow if { input.path; http.send({}) }", "http.send"),
        (HEAD + "allow if { input.path; startswith(input.path) }", "startswith"),
        (HEAD + "allow if { input.path; misspelt }", "misspelt"),
        *(
            (HEAD + f"allow := true # a{end}deny := true", f"given:2: U+{ord(end):04X} does not")
            for end in "\v\f\x85\u2028\u2029"
        ),
        (HEAD + "allow(path) if path", "given:2: data.mcp.filesystem.allow must be true or false"),
        (HEAD + "allow contains input.path if input.path", "must be true or false"),
        (HEAD + "allow[input.path] if input.path", "must be true or false"),
        (HEAD + "allow.reads if input.path", "no rule data.mcp.filesystem.allow"),
    ],
    ids=lambda value: value[-24:],
)
def test_rego_that_cannot_run_is_refused(refusal, text, cause):
    assert cause in refusal("rego", text)


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ({"policies": []}, "empty"),
        ({"mode": "some", "policies": []}, "unknown mode 'some'"),
        ({"policies": [{}]}, "policy 1: the key 'url' is missing"),
        ({"policies": [{"url": "team.rego"}]}, "policy 1: the url must start with file://"),
        ({"policies": [{"url": "http://"}]}, "policy 1: the url names no host"),
        ({"policies": [{"url": "http://127.0.0.1:x"}]}, "policy 1: the url is not valid"),
        ({"policies": [{"url": "file:///absent.rego"}]}, "policy 1: /absent.rego: No such file"),
    ],
)
def test_a_bad_chain_is_refused(refusal, section, cause):
    assert cause in refusal("policies_json", json.dumps({"filesystem": section, "fetch": 1}))


@pytest.mark.parametrize("saved", ["as stored", "on Windows"])
def test_a_version_1_level_file_always_loads(mount, root, tmp_path, saved):
    expected = {
        "src/secrets/a": "hidden",
        "src/private/a": "hidden",
        "config/prod.yml": "protected",
        "config/dev.yml": "normal",
        "backup-01.sql": "protected",
        "src/Cargo.lock": "read_only",
        "src/main.rs": "normal",
    }
    text = VERSION_1.read_text()
    if saved == "on Windows":
        text = "\ufeff" + text.replace("\n", "\r\n").replace('"hidden"', '" Hidden"')
    write_tree(tmp_path, {"levels.json": text})
    view = mount(write_tree(root, dict.fromkeys(expected, "x")), "-c", tmp_path / "levels.json")
    assert {name: level(view / name) for name in expected} == expected
