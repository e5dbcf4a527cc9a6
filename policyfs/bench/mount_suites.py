"""Everyday work on a mount: policyfs against its peers, and against itself under other policies."""

import contextlib

from policyfs.bench.lab import Lab
from policyfs.bench.project import Project, write_project
from policyfs.bench.results import Table
from policyfs.bench.targets import Target, mounted, peer_targets, policyfs_target
from policyfs.bench.workloads import WORKLOADS, Site

_NO_REGO = "no-rego"


def against_peers(lab: Lab) -> list[Table]:
    peers = peer_targets(lab)
    targets = [policyfs_target(lab, "policyfs", lab.scratch / "policyfs")]
    title = "Mount: a ratio above 1 means that policyfs is faster"
    ratios = [(peer.name, "policyfs") for peer in peers]
    if _NO_REGO in lab.settings.peers:
        targets.append(policyfs_target(lab, _NO_REGO, lab.scratch / _NO_REGO, with_rego=False))
        ratios += [(peer.name, _NO_REGO) for peer in peers if peer.command]
    return [compare(lab, "mount", title, [*targets, *peers], ratios)]


def against_other_policies(lab: Lab) -> list[Table]:
    targets = [
        policyfs_target(lab, f"{count or 'no'} rules", lab.scratch / f"rules{count}", count)
        for count in (0, 50, 1000)
    ]
    title = "Policy: rules come with Rego; a ratio of 1.10 is a cost of 10%"
    ratios = [("50 rules", "no rules"), ("1000 rules", "50 rules")]
    return [compare(lab, "policy", title, targets, ratios)]


def compare(
    lab: Lab, suite: str, title: str, targets: list[Target], ratios: list[tuple[str, str]]
) -> Table:
    table = Table(suite, title, [target.name for target in targets], ratios, has_mean=True)
    names = [n for n in lab.settings.chosen(suite) if lab.has(n, *WORKLOADS[n].programs)]
    project = _prepare(lab, targets, names)
    for order in lab.rounds(targets):
        with contextlib.ExitStack() as mounts:
            views = [mounts.enter_context(mounted(lab, target)).view for target in order]
            for name in names:
                for target, view in zip(order, views, strict=True):
                    with lab.step(f"{name} on {target.name}"):
                        site = Site(lab, project, view, target.root)
                        table.add(name, target.name, _measure(name, site))
    return table


def _prepare(lab: Lab, targets: list[Target], names: list[str]) -> Project:
    with lab.step("generating the project"):
        project = write_project(lab, names)
        for target in targets:
            lab.run("cp", "-a", "--reflink=never", project.sources.root, target.root)
    if "git-status" in names:
        for target in targets:
            # The index holds inode numbers and times, which each target reports in its own way.
            with lab.step(f"git's index on {target.name}"), mounted(lab, target) as mount:
                WORKLOADS["git-status"].measure(Site(lab, project, mount.view, target.root))
    lab.let_files_age()
    return project


def _measure(name: str, site: Site) -> float:
    workload = WORKLOADS[name]
    for _ in range(workload.warm_ups):
        workload.measure(site)
    site.lab.flush()
    return workload.measure(site)
