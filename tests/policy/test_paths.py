"""Following symlinks, for every layer."""

import pytest

from policyfs.linux.paths import follow


@pytest.mark.parametrize(
    "links", [{"/a": "a"}, {"/a": "a/a/x"}, {"/a": "b/x", "/b": "/a"}, {"/a": "d/../a"}]
)
def test_a_loop_is_left_after_one_round(links):
    asked = []
    route = follow("/a", lambda path: asked.append(path) or links.get(path))
    assert route.links == links
    assert route.end.startswith("/a")
    assert len(asked) <= 4


def test_passing_a_link_twice_is_no_loop():
    links = {"/here": ".", "/twice": "here/here/last", "/last": "here/f"}
    assert follow("/here/twice", links.get) == ("/f", links)
