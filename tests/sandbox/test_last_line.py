"""What `run` says of the files that it refused."""

from tests.sandbox.helpers import SECRET, output
from tests.support import policyfs, write_levels, write_tree


def test_a_look_for_an_absent_name_is_not_worth_a_line(tmp_path, sandboxed):
    levels = write_levels(tmp_path / "levels.json", {"private": "hidden", "*.db": "protected"})
    script = "exec 2>&-; cat notes .npmrc .aws/config private a.db; rm -f private"
    assert sandboxed(script, "-c", levels).stderr == ""


def test_refused_files_are_named_with_their_remedy(tmp_path, project, sandboxed):
    write_tree(project, {"private": SECRET})
    levels = write_levels(tmp_path / "levels.json", {"private": "hidden", "*.lock": "read_only"})
    done = sandboxed("exec 2>&-; cat .env .env private; touch $'new\\e.lock' a.lock", "-c", levels)
    assert done.stderr == (
        "policyfs: refused .env (secret: --redact shows a masked copy, --not-secret NAME the real "
        "one); private, new\\x1b.lock, a.lock (`policyfs explain PATH` names the rule)\n"
    )
    assert output(sandboxed("cat .env", "--not-secret", ".env")) == SECRET


def test_many_refusals_still_make_one_short_line(sandboxed):
    assert sandboxed("touch {1..50} 2>&-", "--readonly").stderr == (
        "policyfs: refused 1, 2, 3 and 47 more (leave out --readonly to allow changes); "
        "`policyfs log` has them all\n"
    )
    assert "/50" in output(policyfs("log", "--json"))
