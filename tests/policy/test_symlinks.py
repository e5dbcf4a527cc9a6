"""A symlink is judged by its own path and by where it leads, and never leaves the roots."""

import os

import pytest

from tests.policy.calls import append, content, level, names, outcome
from tests.support import eventually, sh, snapshot, write_tree

RULES = {f"*.{each}": each for each in ("read_only", "protected", "hidden")}


def link_all(folder, links):
    for name, text in links.items():
        (folder / name).symlink_to(text)


def spellings(root, target):
    """Links in `root` that all end at the target."""
    return {
        "relative": target,
        "absolute": root / target,
        "through the parent": f"../{root.name}/{target}",
        "through a folder": f"sub/../{target}",
        "through the top": f"{'../' * 30}{root}/{target}",
        "through a link": "relative",
        "through a folder link": f"here/{target}",
        "through a link outside": root.parent / "back" / target,
        "through a link that leaves": f"up/{root.name}/{target}",
        "through the mountpoint": root.parent / "view" / target,
    }


@pytest.mark.parametrize(
    ("ruled", "read"),
    [("normal", "x"), ("read_only", "x"), ("protected", "EACCES"), ("hidden", "ENOENT")],
)
def test_a_link_has_the_level_of_its_target_however_it_is_written(mount, root, ruled, read):
    write_tree(root, {f"a.{ruled}": "x", "sub/": ""})
    links = spellings(root, f"a.{ruled}")
    link_all(root, links | {"here": ".", "up": "..", "../back": root})
    view, before = mount(root, levels=RULES, at=root.parent / "view"), snapshot(root)
    assert {name: content(view / name) for name in links} == dict.fromkeys(links, read)
    assert {name: level(view / name) for name in links} == dict.fromkeys(links, ruled)
    assert set(links) & set(names(view)) == (set() if ruled == "hidden" else set(links))
    if ruled == "normal":
        assert {(view / name).resolve() for name in links} == {view / "a.normal"}
    else:
        assert "ok" not in {outcome(append, view / name) for name in links}
        assert snapshot(root) == before


def test_a_link_to_a_folder_shows_it_under_the_rules(mount, root):
    write_tree(root, {"real/a": "x", "real/b.hidden": "x", "real/c.protected": "x"})
    link_all(root, {"link": root / "real"})
    view = mount(root, levels=RULES)
    assert names(view / "link") == ["a", "c.protected"]
    assert [content(view / "link" / name) for name in names(root / "real")] == [
        "x",
        "ENOENT",
        "EACCES",
    ]


def test_a_restricted_link_gives_no_more_than_its_own_level(mount, root):
    write_tree(root, dict.fromkeys((*RULES.values(), "folder/a"), "x"))
    link_all(root, {f"link.{each}": each for each in RULES.values()})
    link_all(root, {"folder.read_only": "folder", "chained": "link.hidden"})
    view, before = mount(root, levels=RULES), snapshot(root)
    assert content(view / "link.hidden") == content(view / "chained") == "ENOENT"
    assert content(view / "link.protected") == "EACCES"
    assert content(view / "link.read_only") == "x"
    attempts = {
        "write": outcome(append, view / "link.read_only"),
        "truncate": outcome(os.truncate, view / "link.read_only", 0),
        "write below": outcome(append, view / "folder.read_only/a"),
        "create below": outcome(append, view / "folder.read_only/new"),
        "unlink below": outcome(os.unlink, view / "folder.read_only/a"),
        "rename below": outcome(os.rename, view / "folder.read_only/a", view / "b"),
        "link from below": outcome(os.link, view / "folder.read_only/a", view / "c"),
    }
    assert attempts == dict.fromkeys(attempts, "EACCES")
    assert snapshot(root) == before


def test_a_rule_below_a_linked_folder_holds_for_that_path(mount, root):
    write_tree(root, {"real/prod.yml": "x", "real/a.txt": "x"})
    link_all(root, {"config": "real"})
    view = mount(root, levels={"config/*.yml": "protected"})
    assert [content(view / "config" / name) for name in ("a.txt", "prod.yml")] == ["x", "EACCES"]


def test_no_link_can_be_made_to_a_restricted_name(mount, root):
    write_tree(root, {"a.hidden/b": "x", "a.protected": "x", "a.read_only": "x"})
    view = mount(root, levels=RULES)
    targets = [*names(root), "a.hidden/b", "absent.hidden", root / "a.hidden", view / "a.hidden"]
    assert {outcome(os.symlink, each, view / "link") for each in targets} == {"EACCES"}
    assert not os.path.lexists(root / "link")


def test_a_planted_link_cannot_divert_the_owners_next_secret(mount, root):
    write_tree(root, {"open/": "", "staged/": ""})
    view = mount(root, levels={"config/*.yml": "hidden", "app/config/*.yml": "hidden"})
    os.symlink("../open", view / "staged/config")
    os.symlink("open", view / "link")
    assert outcome(os.symlink, "open", view / "config") == "EACCES"
    assert outcome(os.rename, view / "link", view / "config") == "EACCES"
    assert outcome(os.rename, view / "staged", view / "app") == "EACCES"


def test_a_link_that_the_host_turns_is_judged_anew(mount, root, tmp_path):
    write_tree(tmp_path, {"root/folder/a": "open", "root/b.hidden/a": "secret", "out/a": "secret"})
    link_all(root, {"link": "folder"})
    view = mount(root, levels=RULES)
    assert content(view / "link/a") == content(view / "folder/a") == "open"
    sh("ln -sfn b.hidden link", root)
    assert content(view / "link/a") == "ENOENT"
    sh("rm -r folder; ln -s ../out folder", root)
    assert content(view / "folder/a") != "secret"
    eventually(lambda: content(view / "folder/a") == "EACCES")


@pytest.fixture
def leaving(root, tmp_path):
    write_tree(tmp_path, {"root2/a": "outside", "root2/.env": "secret", "root/sub/": ""})
    links = {
        "absolute": tmp_path / "root2/a",
        "relative": "../root2/a",
        "indirect": "sub/../../root2/a",
        "chained": "relative",
        "through a link to the root": "sub/top/../root2/a",
    }
    link_all(root, links | {"sub/top": "..", "folder": "../root2", "secret": "../root2/.env"})
    return links


def test_a_link_that_leaves_the_roots_is_listed_but_leads_nowhere(mount, root, leaving, tmp_path):
    view = mount(root)
    assert set(leaving) <= set(names(view))
    for call in (os.readlink, os.stat, append):
        assert {name: outcome(call, view / name) for name in leaving} == dict.fromkeys(
            leaving, "EACCES"
        )
    assert outcome(os.listdir, view / "folder") == outcome(append, view / "folder/b") == "EACCES"
    os.symlink(tmp_path / "root2/a", view / "made")
    assert content(view / "made") == "EACCES"
    os.unlink(view / "absolute")
    assert content(tmp_path / "root2/a") == "outside"


def test_outside_symlinks_lets_them_be_followed(mount, root, leaving, tmp_path):
    (tmp_path / "else/where").mkdir(parents=True)
    view = mount(root, "--outside-symlinks", at=tmp_path / "else/where/view")
    assert {name: content(view / name) for name in leaving} == dict.fromkeys(leaving, "outside")
    assert content(view / "secret") == "ENOENT"


def test_loops_and_dangling_links_behave_as_on_disk(mount, root):
    link_all(root, {"self": "self", "a": "b", "b": root / "a", "dangling": "absent"})
    view = mount(root)
    assert [content(view / name) for name in ("self", "a", "dangling")] == [
        "ELOOP",
        "ELOOP",
        "ENOENT",
    ]
    append(view / "dangling")
    assert content(root / "absent") == "more"


def test_a_listing_follows_a_link_that_the_host_turns_in_another_folder(mount, root):
    write_tree(root, {"near/": "", "far/open": "x"})
    link_all(root, {"near/link": "../far/step", "far/step": "open"})
    view = mount(root, levels=RULES)
    for target, listed in (("open", ["link"]), ("a.hidden", []), ("open", ["link"])):
        sh(f"ln -sfn {target} far/step", root)
        for _ in range(3):
            eventually(lambda listed=listed: names(view / "near") == listed)


def test_a_link_into_the_mount_keeps_its_text(mount, root):
    view = mount(write_tree(root, {"t": "text"}))
    (view / "l").symlink_to(view / "t")
    assert (os.readlink(view / "l"), content(view / "l")) == (f"{view}/t", "text")
    assert (view / "l").lstat().st_size == len(f"{view}/t")
