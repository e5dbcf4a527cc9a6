"""Where symlinks really lead, and what a mount says they contain."""

import os
from collections.abc import Callable
from typing import NamedTuple

from policyfs.policy.classifier import Classifier, Place
from policyfs.policy.levels import PROTECTED

_MAX_HOPS = 40  # the kernel's own limit


class Route(NamedTuple):
    end: Place
    strictest_spelling: Place | None  # the path as written through one of the links on the way
    left_roots: bool
    links: list[Place]

    @property
    def place(self) -> Place:
        return self.end.at_least(self.strictest_spelling, "reached as")


def follow(
    classifier: Classifier,
    folder: Place | None,
    text: str,
    last: bool = True,
    entering: Callable[[Place], None] | None = None,
) -> Route:
    """Resolves a path as the kernel would, but never looks into what the policy closes."""
    place = classifier.locate("/") if folder is None or text.startswith("/") else folder
    names = _names(text)
    links: list[Place] = []
    spellings: list[Place] = []
    unfinished: dict[str, int] = {}  # links being resolved, and how many names follow each
    left_roots = looped = False
    while names:
        name = names.pop()
        if name == "..":
            if place.level >= PROTECTED:
                break
            place = place.parent or place
            continue
        left_roots = left_roots or not classifier.roots.contain(place.path)
        if entering:
            entering(place)
        above, place = place, classifier.child(place, name)
        if place.path == classifier.roots.mountpoint:
            place, left_roots = _behind_mountpoint(classifier, place, names), True
        elif place.level < PROTECTED and (names or last) and not looped:
            target = classifier.disk.link_text(place.path)
            unfinished = {link: rest for link, rest in unfinished.items() if rest <= len(names)}
            looped = place.path in unfinished or len(spellings) == _MAX_HOPS
            if target is not None and not looped:
                unfinished[place.path] = len(names)
                links.append(place)
                spellings.append(as_written_below(classifier, place, names[::-1]))
                names += _names(target)
                place = classifier.locate("/") if target.startswith("/") else above
    return Route(
        place, max(spellings, key=lambda each: each.level, default=None), left_roots, links
    )


def as_written_below(classifier: Classifier, link: Place, names: list[str]) -> Place:
    """The place that these names would have if the link were a folder."""
    for name in names:
        if name == "..":
            break
        link = classifier.by_name_alone(link, name)
    return link


def _names(text: str) -> list[str]:
    """Last name first, to be used as a stack."""
    return [name for name in reversed(text.split("/")) if name not in ("", ".")]


def _behind_mountpoint(classifier: Classifier, mountpoint: Place, names: list[str]) -> Place:
    """A link into the mount means the mirrored file. Looking into the mount would deadlock it."""
    roots = classifier.roots.by_name
    if "" in roots:
        return classifier.locate(roots[""])
    if names and names[-1] in roots:
        return classifier.locate(roots[names.pop()])
    return mountpoint


def text_in_mount(classifier: Classifier, text: str, route: Route, shown_at: str) -> str:
    """Link text that leads the kernel along the route from the folder `shown_at` in the mount."""
    roots, end = classifier.roots, route.end.path
    names = _names(text)
    climbs = names.count("..")
    depth_in_root = len(_names(shown_at)) - ("" not in roots.by_name)
    # Only a leading run of .. is sure to stay inside the root, whatever the other names are.
    direct = climbs <= depth_in_root and ".." not in names[: len(names) - climbs]
    if not roots.contain(end):
        return text if direct or text.startswith("/") else end
    if direct and not route.left_roots and not text.startswith("/"):
        return text
    return os.path.relpath(roots.in_mount(end), shown_at)
