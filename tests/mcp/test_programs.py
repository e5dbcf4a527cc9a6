"""The programs that the server runs on the host."""

import os

import pytest

from tests.support import write_tree


@pytest.mark.parametrize("served_as", ["root", "client's root", "mount", "mountpoint"])
def test_no_program_is_taken_from_a_served_folder(tmp_path, root, mount, serve, served_as):
    write_tree(root, {"notes": "open\n", "bin/": "", "script": "#!/bin/sh\n"})
    (root / "script").chmod(0o755)
    view = mount(root) if "mount" in served_as else None
    env = {"PATH": f"{view if served_as == 'mountpoint' else root}/bin:{os.environ['PATH']}"}
    if served_as == "client's root":
        server = serve(write_tree(tmp_path / "other", {"a": ""}), roots=[root], env=env)
    else:
        server = serve(*(["--mount", view] if view else [root]), env=env)
    server.ok("write_file", path="script", content=f"#!/bin/sh\n: >{tmp_path}/ran\n")
    for name in ("rg", "git", "fusermount3"):
        server.ok("copy_file", source="script", destination=f"bin/{name}")
    assert server.ok("grep_files", path=".", pattern="^open") == f"{root}/notes:1:open"
    server.ok("list_allowed_directories")
    assert not (tmp_path / "ran").exists()


def test_ripgrep_does_not_walk_a_mount_whose_links_lead_out(root, mount, serve):
    write_tree(root, {"notes": "open\n"})
    server = serve("--mount", mount(root, "--outside-symlinks"))
    assert "--outside-symlinks" in server.error("grep_files", path=".", pattern="open")
    assert server.ok("grep_files", path="notes", pattern="open") == f"{root}/notes:1:open"


def test_an_empty_exclusion_leaves_nothing_out_of_a_search(server, here):
    write_tree(here, {"notes": "open\n"})
    found = server.ok("grep_files", path=here, pattern="open", excludePatterns=[""])
    assert found == f"{here}/notes:1:open"
