"""Puts a gate on the real files. It needs no mount, so `check` and `explain` use it too."""

import os
import sys
from collections.abc import Callable
from typing import NamedTuple

from policyfs.fs.disk.probe import Probe
from policyfs.fs.disk.search import Search
from policyfs.git.overlay import Overlay
from policyfs.git.repositories import Repositories
from policyfs.linux.mounts import list_mounts
from policyfs.policy.classifier import Classifier
from policyfs.policy.gate import Gate
from policyfs.policy.levels import HIDDEN, PROTECTED, READ_ONLY, PolicyError, Rule
from policyfs.policy.locations import private_mounts_folder
from policyfs.policy.notices import notices
from policyfs.policy.options import Options
from policyfs.policy.policy import Policy
from policyfs.policy.secrets.judge import Judge


class Guarded(NamedTuple):
    gate: Gate
    probe: Probe
    off_limits: frozenset[str]  # hidden folders that even the owner's walks must not enter
    repositories: Repositories
    search: Search


def assemble(
    options: Options, tell: Callable[[str], None], mountpoint: str | None = None
) -> Guarded:
    """`tell` receives one-line notices for the owner."""
    policy = Policy(options, mountpoint)
    roots = policy.roots
    probe = Probe(roots)
    classifier = Classifier(policy, probe)
    repositories = Repositories(policy, classifier, tell)
    secrets = Judge(classifier, policy.options.redact, repositories.is_committed)
    classifier.by_content = secrets.judge

    # Two daemons that each serve the other's mountpoint would wait for one another.
    mounts = [each.mountpoint for each in list_mounts()]
    inner = [path for path in mounts if roots.contain(path) and not roots.any_within(path)]
    off_limits = dict.fromkeys([*inner, *filter(None, [mountpoint])], "a mountpoint")
    off_limits[private_mounts_folder()] = "its private mounts"
    if options.insecure_open:
        off_limits |= dict.fromkeys(("/proc", "/sys", "/dev"), "a folder of the kernel's")
    for path, what in off_limits.items():
        classifier.mark(path, Rule(HIDDEN, "policyfs", what))

    # Whoever could edit these would run code outside every mount at the next start.
    package = os.path.dirname(os.path.dirname(__file__))
    site_folders = [path for path in sys.path if path.endswith("-packages")]
    for path in map(os.path.realpath, (package, sys.prefix, sys.base_prefix, *site_folders)):
        if roots.contain(path) and not options.insecure_open:
            classifier.mark(path, Rule(READ_ONLY, "policyfs", "its own installation"))

    for root in roots.paths:
        place = classifier.locate(root)
        if place.level >= PROTECTED:
            raise PolicyError(f"the root {root} is itself {place.level.label} ({place.rule})")
    classifier.repositories = repositories
    if policy.git == "safe":
        probe.beneath.overlay = Overlay(repositories)
    repositories.judge_roots()
    search = Search(classifier, probe, off_limits, ahead=not options.insecure_open)
    if not all(roots.contain(os.path.realpath(path)) for path in options.anchors):
        owners = options._replace(roots=options.anchors, anchors=())
        search.include(assemble(owners, lambda _: None, mountpoint).search)
    classifier.search = search
    if mountpoint is None:
        search.finish()
        classifier.marks_applied = classifier.edition
    for line in notices(policy, classifier):
        tell(line)
    gate = Gate(policy, classifier, search.strictest_name, secrets)
    repositories.level_now = lambda path: gate.existing(classifier.locate(path))[0].level
    return Guarded(gate, probe, frozenset(off_limits), repositories, search)
