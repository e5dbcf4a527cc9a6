"""Reads and checks everything that the options name. The result never changes."""

import os

from policyfs.policy import builtin, locations
from policyfs.policy.chain import is_inline, load_chain
from policyfs.policy.documents import Located
from policyfs.policy.level_file import load_level_file
from policyfs.policy.levels import PolicyError
from policyfs.policy.matcher import Matcher
from policyfs.policy.options import Options
from policyfs.policy.patterns import parse_pattern
from policyfs.policy.roots import Roots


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
        rules = [*self.rules, builtin.trash_rule()]
        if not options.allow_secrets:
            rules += builtin.secret_rules(not_secret)
        if self.git == "hidden":
            rules.append(builtin.git_rule())
        anchors = [*self.roots.paths, *map(os.path.realpath, options.anchors)]
        self.matcher = Matcher(rules, anchors)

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
        described = {
            **dict.fromkeys(self.files(), "a policy file"),
            **dict.fromkeys(locations.audit_logs(self.options.audit_log), "the audit log"),
            locations.state_folder(): "its state folder",
            locations.home_trash(): "the trash",
            locations.private_mounts_folder(): "its private mounts",
        }
        return {name: what for path, what in described.items() for name in spellings(path)}


def spellings(path: str) -> list[str]:
    """The path's last name in its real folder, and the file that it leads to."""
    folder, name = os.path.split(path)
    return [os.path.join(os.path.realpath(folder), name), os.path.realpath(path)]
