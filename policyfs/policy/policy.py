"""Reads and checks everything that the options name. The result never changes."""

import os

from policyfs.linux.paths import follow, read_link
from policyfs.policy import locations
from policyfs.policy.documents import Located
from policyfs.policy.levels import PolicyError
from policyfs.policy.options import Options
from policyfs.policy.rego.config import is_inline, load_chain
from policyfs.policy.roots import Roots
from policyfs.policy.rules import builtin
from policyfs.policy.rules.level_file import load_level_file
from policyfs.policy.rules.matcher import Matcher
from policyfs.policy.rules.patterns import parse_pattern


class Policy:
    def __init__(self, options: Options, mountpoint: str | None = None) -> None:
        self.options = options
        self.roots = Roots(options.roots, options.insecure_open, mountpoint)
        has_level_file = options.level_file is not None
        self.rules = [] if options.level_file is None else load_level_file(options.level_file)
        self.chain = load_chain(options.policies_json, options.rego, options.headers)
        self.git = options.git or ("hidden" if has_level_file or self.chain else "safe")
        self.enabled = has_level_file or self.chain is not None or not options.allow_secrets

        with Located("--not-secret"):
            not_secret = [parse_pattern(text) for text in options.not_secret]
        given = [each for rule in self.rules for each in (*rule.patterns, *rule.exceptions)]
        if options.insecure_open and any(pattern.anchored for pattern in (*given, *not_secret)):
            raise PolicyError(
                "--insecure-open has no root for a pattern with a separator to start at"
            )
        rules = [*self.rules, builtin.trash_rule(), builtin.packages_rule()]
        if not options.allow_secrets:
            rules += builtin.secret_rules(not_secret)
        if self.git == "hidden":
            rules.append(builtin.git_rule())
        anchors = [os.path.realpath(path) for path in options.anchors]
        self.matcher = Matcher(rules, anchors or self.roots.paths, self.roots.paths)

    def files(self) -> list[str]:
        """The policy's own files and folders."""
        options = self.options
        files = [options.level_file] if options.level_file else []
        if options.policies_json and not is_inline(options.policies_json):
            files.append(options.policies_json)
        if self.chain:
            files += [file for evaluator in self.chain.evaluators for file in evaluator.files]
        return [os.path.abspath(file) for file in files]

    def private_paths(self) -> dict[str, str]:
        """What no mount and no sandbox may show, wherever it lies, and what each is."""
        return {name: what for path, what in self._own().items() for name in spellings(path)}

    def fixed_paths(self) -> set[str]:
        """The roots, and all that is passed on the way to them and to the private paths.

        Whoever could replace a symlink there could choose the policy of the next start.
        """
        ends = [*self.roots.paths, *self._own(), *filter(None, [self.roots.mountpoint])]
        return {step for path in ends for step in _way_to(path)}

    def _own(self) -> dict[str, str]:
        log = self.options.audit_log
        evaluators = self.chain.evaluators if self.chain else ()
        return {
            **dict.fromkeys(self.files(), "a policy file"),
            **{file: "OPA's token" for each in evaluators for file in each.token_files},
            **dict.fromkeys(locations.audit_logs(log), "the audit log"),
            **dict.fromkeys(map(os.path.abspath, filter(None, [log])), "the audit log"),
            locations.state_folder(): "its state folder",
            locations.home_trash(): builtin.TRASH.text,
            locations.private_mounts_folder(): "its private mounts",
        }


def _way_to(path: str) -> set[str]:
    passed = {"/"}

    def link_text(step: str) -> str | None:
        if os.path.lexists(step):
            passed.add(step)
        return read_link(step)

    follow(path, link_text)
    return passed


def spellings(path: str) -> list[str]:
    """The path's last name in its real folder, and the file that it leads to."""
    folder, name = os.path.split(path)
    return [os.path.normpath(os.path.join(os.path.realpath(folder), name)), os.path.realpath(path)]
