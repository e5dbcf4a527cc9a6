"""No way round a level by renaming or by a file's other names."""

import os

import pytest

from tests.policy.calls import append, content, exchange, level, names, outcome
from tests.support import eventually, sh, snapshot, write_tree

RESTRICTED = ("read_only", "protected", "hidden")
UNREADABLE = {"protected": "EACCES", "hidden": "ENOENT"}
RULES = {f"*.{each}": each for each in RESTRICTED}


@pytest.mark.parametrize("ruled", RESTRICTED)
def test_a_folder_moves_only_if_all_below_it_may(mount, root, ruled):
    write_tree(root, {"app/config/deep/a.yml": "x", "plain/config/deep/b.yml": "y", "empty/": ""})
    view = mount(root, levels={"app/**/*.yml": ruled, "later/config/*/*.yml": ruled})
    before = snapshot(root)
    attempts = {
        "parent": outcome(os.rename, view / "app/config/deep", view / "deep"),
        "top": outcome(os.rename, view / "app", view / "other"),
        "within the rule": outcome(os.rename, view / "app/config", view / "app/renamed"),
        "over an empty folder": outcome(os.rename, view / "app", view / "empty"),
        "into a rule": outcome(os.rename, view / "plain", view / "later"),
        "exchange": outcome(exchange, view / "app", view / "empty"),
        "exchange backwards": outcome(exchange, view / "empty", view / "app"),
    }
    assert attempts == dict.fromkeys(attempts, "EACCES")
    assert snapshot(root) == before
    os.rename(view / "plain", view / "free")
    assert content(root / "free/config/deep/b.yml") == "y"


def test_an_exchange_is_judged_at_both_destinations(mount, root):
    view = mount(
        write_tree(root, {"config/": "", "mine/a.yml": "x"}), levels={"config/*": "hidden"}
    )
    assert outcome(exchange, view / "config", view / "mine") == "EACCES"
    assert outcome(exchange, view / "mine", view / "config") == "EACCES"
    assert names(root / "mine") == ["a.yml"]


def test_a_folder_with_hidden_content_is_not_lost(mount, root):
    view = mount(write_tree(root, {"app/a.hidden": "x", "empty/": ""}), levels=RULES)
    assert outcome(os.rmdir, view / "app") == "ENOTEMPTY"
    assert outcome(os.rename, view / "empty", view / "app") == "ENOTEMPTY"
    assert content(root / "app/a.hidden") == "x"


def test_a_held_folder_obeys_the_rules_of_its_new_path(mount, root):
    view = mount(write_tree(root, {"mine/": ""}), levels={"config/*.yml": "hidden"})
    held = os.open(view / "mine", os.O_PATH)
    assert outcome(os.stat, "a.yml", dir_fd=held) == "ENOENT"
    os.rename(view / "mine", view / "config")
    (root / "config/a.yml").write_text("secret")
    assert outcome(os.open, "a.yml", os.O_RDONLY, dir_fd=held) == "ENOENT"
    assert outcome(os.mkdir, "b.yml", dir_fd=held) == "EACCES"
    os.close(held)


@pytest.mark.parametrize("ruled", UNREADABLE)
def test_a_held_folder_that_the_host_moves_under_a_rule_gives_nothing(mount, root, ruled):
    view = mount(write_tree(root, {"mine/a": "x"}), levels=RULES)
    held = os.open(view / "mine", os.O_PATH)
    assert content(view / "mine/a") == "x"
    (root / "mine").rename(root / f"mine.{ruled}")
    gone = ("ESTALE", "ENOENT")  # before and after the daemon has heard of the move
    assert outcome(os.open, "a", os.O_RDONLY, dir_fd=held) in gone
    assert os.listdir(f"/proc/self/fd/{held}") == []  # as for a folder that was removed
    assert outcome(os.mkdir, "new", dir_fd=held) in gone
    assert names(root / f"mine.{ruled}") == ["a"]
    os.close(held)


def test_names_made_after_the_start_obey_the_rules(mount, root):
    view = mount(root, levels=RULES)
    assert names(view) == []
    write_tree(root, {f"new/a.{each}": "x" for each in RESTRICTED} | {"new/.env": "x"})
    eventually((view / "new").exists)
    assert names(view / "new") == ["a.protected", "a.read_only"]
    assert [content(view / f"new/a.{each}") for each in RESTRICTED] == ["x", "EACCES", "ENOENT"]


def assert_as_strict(alias, ruled):
    assert content(alias) == UNREADABLE.get(ruled, "x")
    assert outcome(append, alias) != "ok"
    assert outcome(os.truncate, alias, 0) != "ok"
    assert outcome(os.chmod, alias, 0o777) != "ok"
    assert outcome(os.unlink, alias) != "ok"
    assert outcome(os.rename, alias, alias.with_name("moved")) != "ok"
    assert outcome(os.link, alias, alias.with_name("linked")) != "ok"
    assert level(alias) == ruled
    assert (alias.name in names(alias.parent)) == (ruled != "hidden")


@pytest.mark.parametrize("ruled", RESTRICTED)
def test_a_hard_link_made_beforehand_has_the_strictest_level(mount, root, ruled):
    write_tree(root, {f"far/away.{ruled}/file": "x", "near/": ""})
    os.link(root / f"far/away.{ruled}/file", root / "near/alias")
    view, before = mount(root, levels=RULES), snapshot(root)
    assert_as_strict(view / "near/alias", ruled)
    assert outcome(os.rename, view / "near", view / "moved") == "EACCES"
    assert snapshot(root) == before


@pytest.mark.parametrize("ruled", RESTRICTED)
@pytest.mark.parametrize(
    "script",
    [
        "ln alias far/a.{}",
        "mkdir -p new/deep.{0}; ln alias new/deep.{0}/a",
        "ln alias far/a; mv far far.{}",
        "echo -n x > far/a.{0}; ln -f far/a.{0} alias",
    ],
)
def test_a_hard_link_that_the_host_makes_later_has_it_too(mount, root, script, ruled):
    write_tree(root, {"alias": "x", "far/": "", "one": ""})
    os.link(root / "one", root / "two")
    view = mount(root, levels=RULES)
    assert (content(view / "alias"), content(view / "two")) == ("x", "")
    sh(script.format(ruled), root)
    before = snapshot(root)
    assert_as_strict(view / "alias", ruled)
    assert snapshot(root) == before


def test_a_file_is_free_again_once_its_restricted_name_has_gone(mount, root):
    write_tree(root, {"a.hidden": "x"})
    sh("ln a.hidden alias; ln a.hidden other", root)
    view = mount(root, levels=RULES)
    assert names(view) == []
    (root / "a.hidden").unlink()
    eventually(lambda: content(view / "alias") == "x")
    assert names(view) == ["alias", "other"]


def test_a_name_in_another_root_counts_and_one_outside_does_not(mount, root, tmp_path):
    write_tree(tmp_path, {"lib/.env": "x", "outside/.env": "y"})
    sh("ln lib/.env root/from-lib; ln outside/.env root/from-outside", tmp_path)
    assert names(mount(root, tmp_path / "lib") / "root") == ["from-outside"]


def test_a_hard_link_to_a_symlink_is_judged_where_it_lands(mount, root):
    write_tree(root, {"a/": "", "b/": ""})
    (root / "a/link").symlink_to("key")
    view = mount(root, levels={"b/key": "hidden"})
    assert outcome(os.link, view / "a/link", view / "b/link", follow_symlinks=False) == "EACCES"
    assert outcome(os.rename, view / "a/link", view / "b/link") == "EACCES"


def test_a_listing_obeys_the_rules_of_the_path_that_the_host_moves_it_to(mount, root):
    view = mount(write_tree(root, {"mine/sub/a.yml": "x"}), levels={"config/*/*.yml": "hidden"})
    for old, new, listed in (("mine", "config", []), ("config", "mine", ["a.yml"])):
        assert names(view / old / "sub") == names(view / old / "sub") != listed
        (root / old).rename(root / new)
        eventually((view / new).exists)
        assert names(view / new / "sub") == listed
