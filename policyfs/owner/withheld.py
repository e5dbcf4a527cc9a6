"""The paths whose content a run's policy or its project's denies."""

import functools
import json
import os

from policyfs.fs.assemble import assemble
from policyfs.journal.runs import Run
from policyfs.policy.decision import Denied
from policyfs.policy.gate import Gate
from policyfs.policy.headers import REDACTED_HEADER
from policyfs.policy.levels import REDACTED, PolicyError
from policyfs.policy.options import Options


def gate_for(options: Options) -> Gate:
    """One that spends no time on git's history."""
    plain = options._replace(git="visible", headers=dict(options.headers))
    files = filter(None, [options.level_file, options.policies_json, *options.rego])
    times = tuple(os.path.getmtime(file) for file in files if os.path.exists(file))
    return _gate(json.dumps(plain._asdict()), times)


@functools.cache
def _gate(options: str, _times: tuple[float, ...]) -> Gate:
    """Shared, since each holds descriptors for good."""
    return assemble(Options(**json.loads(options)), lambda _: None).gate


class Withheld:
    """A policy that can no longer be loaded as it was withholds everything."""

    def __init__(self, run: Run, project: Options) -> None:
        self._gates: list[Gate] | None
        try:
            own = gate_for(run.options)
            self._gates = [own, gate_for(project if project.roots else run.options)]
            if own.policy.chain and REDACTED_HEADER in run.options.headers.values():
                self._gates = None
        except PolicyError:
            self._gates = None

    def __contains__(self, path: str) -> bool:
        if (
            self._gates is None
            or "/.git/" in path
            or not self._gates[0].classifier.roots.contain(path)
        ):
            return True
        try:
            for gate in self._gates:
                place = gate.classifier.locate(path)
                if place.depends_on_content:  # what is there now says nothing of what was
                    return True
                if gate.classifier.roots.contain(path):
                    place = gate.existing(place)[0]
                    if place.level >= REDACTED:  # the journal holds no masked copy
                        return True
                    gate.read_as(place, "buffer")
        except (Denied, OSError):
            return True
        return False
