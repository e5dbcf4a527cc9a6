"""The project's tree with each entry's level, as the gate gives it. No file's content is shown."""

import os
from collections.abc import Iterator, Mapping
from stat import S_ISDIR, S_ISLNK

from policyfs.fs.assemble import assemble
from policyfs.owner.explanation import kind_name
from policyfs.owner.refusals import refusals
from policyfs.policy.levels import NORMAL, PROTECTED
from policyfs.policy.options import Options
from policyfs.policy.rules.builtin import PROJECT_FILE
from policyfs.review.rows import Row, visible_rows


class AgentView:
    def __init__(self, options: Options) -> None:
        guarded = assemble(options, lambda _: None)
        self._gate, self._probe = guarded.gate, guarded.probe
        policy = self._gate.policy
        possible = [os.path.join(root, PROJECT_FILE.text) for root in policy.roots.paths]
        self._files = [*policy.files(), *policy.shared_paths(), *possible]
        self._times = self._file_times()

    def _file_times(self) -> list[float]:
        return [os.path.exists(each) and os.path.getmtime(each) for each in self._files]

    @property
    def is_current(self) -> bool:
        return self._times == self._file_times()

    def rows(self, shown: Mapping[str, int]) -> list[Row]:
        roots = self._gate.classifier.roots.paths
        top = [
            {"path": path, "name": os.path.basename(path) or "/", "kind": "folder", "opens": True}
            for path in roots
        ]
        return visible_rows(top, self._children, shown)

    def _children(self, row: Row) -> Iterator[Row]:
        gate, folder = self._gate, self._gate.classifier.locate(row["path"])
        top = f"{gate.classifier.roots.paths[0]}/"
        try:
            names = sorted(self._probe.kinds(folder.path), key=lambda each: (not each[1], each[0]))
        except OSError as error:
            row["why"] = f"cannot be listed: {error.strerror}"
            return
        for name, _ in names:
            named = gate.classifier.child(folder, name)
            if (found := self._probe.stat(named.path)) is None:
                continue
            place, is_folder = gate.effective(named, found), S_ISDIR(found.st_mode)
            link_text = self._probe.link_text(place.path) if S_ISLNK(found.st_mode) else None
            is_open = place.level < PROTECTED
            refused = dict(refusals(gate, place, is_folder, link_text)) if is_open else {}
            reasons = [str(place.rule)] * (place.level is not NORMAL) + [*refused.values()]
            yield {
                "path": place.path,
                "name": name,
                "kind": kind_name(found.st_mode),
                "level": place.level.label,
                "refused": [*refused],
                "why": "; ".join(each.removeprefix(top) for each in dict.fromkeys(reasons)),
                **({"opens": False} if is_folder and is_open and "read" not in refused else {}),
            }
