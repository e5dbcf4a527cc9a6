"""One path's level, where it came from, and the gate's verdict on each operation."""

import contextlib
import os
from stat import S_IFDIR, S_IFLNK, S_IFMT
from typing import NamedTuple

from policyfs.policy import exact, links
from policyfs.policy.classifier import Place
from policyfs.policy.decision import OPERATIONS, Decision, Denied, Verdict
from policyfs.policy.gate import Gate
from policyfs.policy.levels import NORMAL

_WITH_DESTINATION = ("rename", "copyFile", "symlink")
_THROUGH_A_LINK = ("stat", "readdir", "readFile", "writeFile", "appendFile", "copyFile")


class Answer(NamedTuple):
    request: exact.Request
    verdict: Verdict
    reason: str | None


class Explanation(NamedTuple):
    path: str  # real, except that it may be a symlink itself
    kind: str | None  # None if nothing is there, or it is outside the roots
    place: Place | None  # None outside the roots
    inherited_from: str | None
    answers: list[Answer]


def kind_name(mode: int) -> str:
    return {S_IFDIR: "folder", S_IFLNK: "symlink"}.get(S_IFMT(mode), "file")


def explain(gate: Gate, path: str, destination: str | None) -> Explanation:
    """Both paths are absolute."""
    place = links.follow(gate.classifier, None, path, last=False).place
    inside = gate.classifier.roots.contain(place.path)
    found = gate.classifier.disk.stat(place.path) if inside else None
    place = gate.effective(place, found)
    kind = kind_name(found.st_mode) if found else None
    destination = destination or _new_name_near(gate, place)

    requests = [
        exact.Request(name, path, destination if name in _WITH_DESTINATION else None)
        for name in OPERATIONS
    ]
    if kind == "folder":
        removal = exact.Request("rm", path)
        requests.insert(requests.index(removal) + 1, removal._replace(recursive=True))
    # The kernel reads a link before it follows it.
    unfollowed = _refusal(gate, exact.Request("readlink", path)) if kind == "symlink" else None
    answers = []
    for request in requests:
        refusal = _refusal(gate, request)
        if unfollowed and not refusal and request.operation in _THROUGH_A_LINK:
            refusal = unfollowed._replace(reason=f"readlink {unfollowed.reason}")
        verdict, reason = (refusal.verdict, refusal.reason) if refusal else (Verdict.ALLOW, None)
        answers.append(Answer(request, verdict, reason))
    return Explanation(place.path, kind, place if inside else None, _origin(place), answers)


def _new_name_near(gate: Gate, place: Place) -> str:
    """In the nearest folder that can take it, so that a denial is about `place` itself."""
    folder = place
    while folder.parent and gate.classifier.roots.contain(folder.parent.path):
        folder = folder.parent
        if folder.level is NORMAL:
            break
    return os.path.join(folder.path, "new-name" if place.finding else f"new-{place.name[-60:]}")


def _origin(place: Place) -> str | None:
    origin = place
    while place.level > NORMAL and origin.parent and origin.parent.rule is place.rule:
        origin = origin.parent
    return None if origin is place else origin.path


def _refusal(gate: Gate, request: exact.Request) -> Decision | None:
    try:
        if request.operation == "readFile":  # as an open, which tries each encoding
            place = gate.open(exact.resolve(gate, "readFile", request.path), os.O_RDONLY).place
            if place.masked is not None:
                return Decision(Verdict.REDACT, "readFile", place.path, reason="values are masked")
        else:
            exact.require(gate, request)
    except Denied as denied:
        if request.operation == "stat":
            with contextlib.suppress(Denied):
                place, found = gate.existing(exact.resolve(gate, "stat", request.path))
                gate.stat(place, found.st_mode if found else 0)
                return denied.decision._replace(verdict=Verdict.REDACT)
        return denied.decision
    except OSError as error:
        return Decision(Verdict.DENY, request.operation, request.path, reason=str(error.strerror))
    return None
