"""Puts one operation in the Rego chain's own terms to the gate, for `explain` and for tools."""

import errno
import os
from collections.abc import Callable
from typing import NamedTuple

from policyfs.policy import links
from policyfs.policy.classifier import Place
from policyfs.policy.gate import Gate

_ON_THE_LINK_ITSELF = ("rm", "rename", "symlink", "readlink")


class Request(NamedTuple):
    operation: str
    path: str  # absolute; it may pass through symlinks
    destination: str | None = None
    recursive: bool | None = None
    encoding: str | None = None


class Walk(NamedTuple):
    """How the asker's paths are resolved."""

    entering: Callable[[Place], None] | None = None
    shortcut: Callable[[str], tuple[Place | None, str]] = lambda path: (None, path)


_FROM_THE_TOP = Walk()


def resolve(gate: Gate, operation: str, path: str, walk: Walk = _FROM_THE_TOP) -> Place:
    """What the operation would act on, at the strictest level of all its names."""
    last = operation not in _ON_THE_LINK_ITSELF
    route = links.follow(gate.classifier, *walk.shortcut(path), last, walk.entering)
    if route.blocked:
        raise route.blocked
    gate.arrive(operation, route)
    return gate.existing(route.place)[0]


def require(gate: Gate, request: Request, walk: Walk = _FROM_THE_TOP) -> tuple[Place, Place | None]:
    """Raises `Denied`, or returns the real path and destination."""
    operation, destination = request.operation, request.destination
    place, target = resolve(gate, operation, request.path, walk), None
    if operation in ("rename", "copyFile", "symlink") and destination is None:
        raise OSError(errno.EINVAL, f"{operation} needs a destination")
    match operation:
        case "stat":
            gate.inspect(place)
        case "readdir":
            gate.list(place)
        case "readlink":
            gate.reach(place)
            text = gate.classifier.disk.link_text(place.path) or place.name
            gate.read_link(place, links.follow(gate.classifier, place.parent, text))
        case "readFile":
            gate.read_as(place, request.encoding)
        case "writeFile":
            gate.create(place)
        case "appendFile":
            gate.create(place, os.O_WRONLY | os.O_APPEND)
        case "mkdir":
            gate.make_folder(place, bool(request.recursive))
        case "rm":
            gate.remove(place, bool(request.recursive))
        case "symlink" if destination is not None:
            gate.make_symlink(place, destination)
        case "rename" if destination is not None:
            target = resolve(gate, "rename", destination, walk)
            gate.move(place, target)
        case "copyFile" if destination is not None:
            target = resolve(gate, "rename", destination, walk)
            gate.copy(place, target)
        case _:
            raise OSError(errno.EINVAL, "unknown operation")
    return place, target
