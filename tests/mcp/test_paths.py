"""Paths in another Unicode form, through loops, and very deep."""

import os

from tests.support import run, sh, write_tree

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"


def test_a_name_is_found_in_either_form(server, here):
    write_tree(here, {f"{DECOMPOSED}/{DECOMPOSED}": "text", f"other/{COMPOSED}": "other"})
    (here / "link").symlink_to(DECOMPOSED)
    file = here / COMPOSED / COMPOSED
    assert server.ok("read_text_file", path=file) == "text"
    assert server.ok("read_text_file", path=here / "link" / COMPOSED) == "text"
    assert server.ok("read_text_file", path=here / "other" / DECOMPOSED) == "other"
    server.ok("create_directory", path=here / COMPOSED / "n\u00e9w")
    server.ok("write_file", path=file, content="new")
    server.ok("delete_file", path=file)
    server.ok("restore_file", path=file)
    assert sorted(os.listdir(here)) == [DECOMPOSED, "link", "other"]
    assert sorted(os.listdir(here / DECOMPOSED)) == [DECOMPOSED, "n\u00e9w"]
    assert (here / DECOMPOSED / DECOMPOSED).read_text() == "new"


def test_an_exact_name_wins_and_no_guess_is_made_between_two(server, here):
    write_tree(here, {"\u00c5": "composed", "A\u030a": "decomposed"})
    assert server.ok("read_text_file", path=here / "A\u030a") == "decomposed"
    assert "Ambiguous" in server.error("read_text_file", path=here / "\u212b")


def test_another_form_does_not_find_a_hidden_name(server, here):
    absent = server.error("read_text_file", path=here / f"hidden-{COMPOSED}")
    write_tree(here, {f"hidden-{DECOMPOSED}": "secret"})
    assert server.error("read_text_file", path=here / f"hidden-{COMPOSED}") == absent


def test_a_root_is_found_in_either_form(serve, root):
    session = serve(write_tree(root / DECOMPOSED, {"file": "text"}))
    assert session.ok("read_text_file", path=root / COMPOSED / "file") == "text"


def test_a_loop_of_links_is_not_called_a_file(server, here):
    write_tree(here, {"file": ""})
    (here / "loop").symlink_to("loop")
    for tool in ("read_text_file", "list_directory", "create_directory"):
        assert server.error(tool, path=here / "loop").startswith("ELOOP")
        assert server.error(tool, path=here / "loop/below").startswith("ELOOP")
        assert server.error(tool, path=here / "file/below").startswith("ENOTDIR")


def test_a_deep_folder_is_made_in_one_call(server, here):
    try:
        server.ok("create_directory", path=f"{here}/{'d/' * 1900}")
        assert sh("find d | wc -l", here) == "1900\n"
    finally:
        run("rm", "-rf", here)  # pytest's own clean-up is recursive
