from tests.owner.helpers import output, report
from tests.support import write_levels, write_rego, write_tree


def verdicts(found):
    return {each["operation"]: each["verdict"] for each in found["operations"]}


def test_gives_the_level_the_rule_and_the_ancestor(root, tmp_path):
    write_tree(root, {"vendor/lib/a.js": ""})
    levels = write_levels(tmp_path / "levels.json", {"*.md": "hidden", "vendor": "read_only"})
    found = report("explain", "-c", levels, "vendor/lib/a.js", cwd=root)
    assert (found["level"], found["rule"]) == ("read_only", "rule 2: vendor")
    assert found["inherited_from"] == f"{root}/vendor"
    allowed = {name for name, verdict in verdicts(found).items() if verdict == "allow"}
    assert allowed == {"stat", "readdir", "readlink", "readFile", "copyFile"}
    assert len(verdicts(found)) == 11
    assert report("explain", "-c", levels, "vendor", cwd=root)["inherited_from"] is None
    text = output("explain", "-c", levels, "vendor/lib/a.js", cwd=root)
    assert f"inherited from  {root}/vendor\n" in text and "read_only (rule 2: vendor)" in text


def test_names_the_evaluator_that_denied(root, tmp_path):
    write_tree(root, {"a": ""})
    first = write_rego(tmp_path / "first.rego", 'allow if input.operation != "rm"')
    second = write_rego(
        tmp_path / "second.rego",
        'allow if input.operation != "writeFile"\nallow if input.mcp_headers.role == "editor"',
    )

    def reasons(*more):
        found = report("explain", "--rego", first, "--rego", second, *more, root / "a", root)
        return {each["operation"]: each["reason"] for each in found["operations"] if each["reason"]}

    assert reasons() == {"rm": f"denied by {first}", "writeFile": f"denied by {second}"}
    assert reasons("--mcp-header", "role=editor") == {"rm": f"denied by {first}"}


def test_judges_the_destination_that_is_given(root):
    write_tree(root, {"a": "", ".env": "A=b"})
    assert verdicts(report("explain", "a", cwd=root))["rename"] == "allow"
    assert verdicts(report("explain", "a", "--to", ".env", cwd=root))["rename"] == "deny"


def test_a_folder_that_holds_a_secret_cannot_be_removed_whole(root):
    write_tree(root, {"app/.env": "A=b"})
    operations = report("explain", "app", cwd=root)["operations"]
    removals = {each["recursive"]: each for each in operations if each["operation"] == "rm"}
    assert removals[False]["verdict"] == "allow"
    assert removals[True]["verdict"] == "deny" and ".env" in removals[True]["reason"]


def test_dot_dot_after_a_symlink_goes_where_the_kernel_would(root):
    write_tree(root, {"a/b/": "", "a/.env": "A=b"})
    (root / "link").symlink_to("a/b")
    found = report("explain", "link/../.env", cwd=root)
    assert (found["path"], found["type"], found["level"]) == (f"{root}/a/.env", "file", "hidden")


def test_says_when_a_path_is_absent_or_outside_the_roots(root, tmp_path):
    assert r"[b]\x1b.pem (does not exist)" in output("explain", "[b]\x1b.pem", cwd=root)
    assert "is outside the roots" in output("explain", tmp_path / "x", root)
    found = report("explain", tmp_path / "x", root)
    assert found["level"] is None and set(verdicts(found).values()) == {"deny"}
