"""Where symlinks really lead, and what a mount says they contain."""

import os
from collections.abc import Callable
from typing import NamedTuple, cast

from policyfs.linux import paths
from policyfs.policy.classifier import Classifier, Known, Place
from policyfs.policy.levels import HIDDEN, PROTECTED, Rule
from policyfs.policy.waiting import request

_MAX_REMEMBERED = 5000
_UNSEARCHABLE = Rule(HIDDEN, "policyfs", "a folder on the way cannot be searched")


class Route(NamedTuple):
    end: Place
    left_roots: bool
    links: list[Place]
    blocked: PermissionError | None = None  # the way could go on from there to anything
    is_watched: bool = False  # at every step

    @property
    def place(self) -> Place:
        """The end, at the level of the strictest link on the way."""
        strictest = max(self.links, key=lambda link: link.level, default=None)
        return self.end.at_least(strictest, "reached as")


class Link(NamedTuple):
    text: str
    route: Route


def follow(
    classifier: Classifier,
    folder: Place | None,
    text: str,
    last: bool = True,
    entering: Callable[[Place], None] | None = None,
) -> Route:
    """Resolves a path as the kernel would, but never looks into what the policy closes."""
    walk = _Walk(classifier, folder or classifier.locate("/"), entering)
    names = _names(text)
    final = names.pop(0) if names and names[0] != ".." and not last else None
    way = "/" * text.startswith("/") + "/".join(reversed(names))
    with classifier.disk.walking:
        end = paths.follow(way, walk.link_text, walk.top.path).end
    if final:
        walk.step(end := os.path.join(end, final))
    place = walk.closed or walk.place(end)
    if walk.blocked:
        place = Place(
            place.parent, place.path, classifier.matcher.raised(place.state, _UNSEARCHABLE)
        )
    is_watched = walk.is_watched and not (walk.left_roots or walk.blocked)
    return Route(place, walk.left_roots, list(walk.links.values()), walk.blocked, is_watched)


class Links:
    """Reads and follows the links that exist, which a program such as Node does all the time."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._last: tuple[object, tuple[str, int], Link] | None = None  # within one request

    def read(self, place: Place) -> Link | None:
        classifier, last = self._classifier, self._last
        asked = place.path, classifier.edition
        if last and last[0] is request.current and last[1] == asked:
            return last[2]
        known = classifier.known()
        link = cast(Link | None, known.links.get(place.path))
        if link is None:
            if (text := classifier.disk.link_text(place.path)) is None:
                return None
            link = Link(text, follow(classifier, place.parent, text))
            if link.route.is_watched and _is_watched(place, known):
                if len(known.links) >= _MAX_REMEMBERED:
                    known.links.clear()
                known.links[place.path] = link
        if request.current:
            self._last = request.current, asked, link
        return link


def _is_watched(place: Place, known: Known) -> bool:
    """Whether neither its file nor its level can change with no event."""
    folder = place.parent
    is_heard = folder is not None and folder.path in known.folders and not folder.folds
    return is_heard and not place.state.asks_content


class _Walk:
    def __init__(
        self, classifier: Classifier, start: Place, entering: Callable[[Place], None] | None
    ) -> None:
        self.top = start  # the highest of the start's folders that was needed so far
        self.links: dict[str, Place] = {}
        self.left_roots = False
        self.is_watched = True
        self.closed: Place | None = None  # no `..` leads back out of it
        self.blocked: PermissionError | None = None
        self._classifier = classifier
        self._entering = entering
        self._places = {start.path: start}
        self._closed_at = ""
        self._known = classifier.known()

    def place(self, path: str) -> Place:
        """For a step that was taken, or a folder above the start."""
        while path not in self._places and self.top.parent:
            self.top = self.top.parent
            self._places[self.top.path] = self.top
        return self._places.get(path) or self._classifier.locate(path)

    def step(self, path: str) -> Place | None:
        """None once the walk has tried to leave a closed place."""
        folder, _, name = path.rpartition("/")
        folder = folder or "/"
        if self.closed and folder != self._closed_at:
            self._closed_at = ""
            return None
        above = self.place(folder)
        self.left_roots = self.left_roots or not self._classifier.roots.contain(above.path)
        if self._entering:
            self._entering(above)
        place = self._known.folders.get(path) or self._classifier.child(above, name)
        self._places[path] = place
        self.is_watched = self.is_watched and _is_watched(place, self._known)
        if place.level >= PROTECTED:
            self.closed, self._closed_at = place, path
        return place

    def link_text(self, path: str) -> str | None:
        roots = self._classifier.roots
        if not self.closed and (root := roots.mirrored_at(path)):
            self.left_roots = True
            return root
        if not self.closed and path == roots.mountpoint:
            return None  # the list of several roots
        place = self.step(path)
        if place is None or self.closed or self.blocked or path in self._known.folders:
            return None
        try:
            text = self._classifier.disk.link_text(place.path)
        except PermissionError as error:
            self.blocked, text = error, None
        if text is not None:
            self.links[place.path] = place
        return text


def _names(text: str) -> list[str]:
    """Last name first, to be used as a stack."""
    return [name for name in reversed(text.split("/")) if name not in ("", ".")]


def text_in_mount(classifier: Classifier, text: str, route: Route, shown_at: str) -> str:
    """Link text that leads the kernel along the route from the folder `shown_at` in the mount."""
    roots, end = classifier.roots, route.end.path
    names = _names(text)
    climbs = names.count("..")
    if not climbs and roots.mountpoint and paths.is_within(text, roots.mountpoint):
        return text
    depth_in_root = len(_names(shown_at)) - ("" not in roots.by_name)
    # Only a leading run of .. is sure to stay inside the root, whatever the other names are.
    direct = climbs <= depth_in_root and ".." not in names[: len(names) - climbs]
    if not roots.contain(end):
        return text if direct or text.startswith("/") else end
    if direct and not route.left_roots and not text.startswith("/"):
        return text
    return os.path.relpath(roots.in_mount(end), shown_at)
