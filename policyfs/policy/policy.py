"""Reads and checks everything that the options name. The result never changes."""

import os
from collections.abc import Iterator
from functools import reduce

from policyfs.linux.paths import follow, is_within, read_link
from policyfs.policy import locations
from policyfs.policy.documents import Located, read_text
from policyfs.policy.levels import READ_ONLY, PolicyError
from policyfs.policy.options import Options
from policyfs.policy.project import LevelFiles
from policyfs.policy.project_rego import extend_chain, files_of
from policyfs.policy.rego.config import is_inline, load_chain
from policyfs.policy.roots import Roots
from policyfs.policy.rules import builtin
from policyfs.policy.rules.ignore_file import IgnoreFile, parse_ignore_file
from policyfs.policy.rules.level_file import LevelFile
from policyfs.policy.rules.matcher import Matcher
from policyfs.policy.rules.patterns import PatternRule, parse_pattern


class Policy:
    def __init__(self, options: Options, mountpoint: str | None = None) -> None:
        self.roots = Roots(options.roots, options.insecure_open, mountpoint)
        anchors = [os.path.realpath(path) for path in options.anchors] or self.roots.paths
        self._level_files = files = LevelFiles(options)
        self.notices = files.notices  # lines for the owner
        self.options = options._replace(redact=options.redact or files.redact(anchors))
        self.rules = [rule for file in files for rule in file.rules]

        chain = load_chain(options.policies_json, options.rego, options.headers)
        self.chain, self._rego_files = extend_chain(chain, files, options.headers)
        is_explicit = files.given is not None or chain is not None
        self.git = options.git or ("hidden" if is_explicit else "safe")
        self._ignoring = dict(files.ignore_files(options.ignore_files, anchors))
        has_rules = is_explicit or bool(files.projects or self._ignoring)
        self.enabled = has_rules or not options.allow_secrets

        self.matcher = self._matcher_without(None, anchors)
        given = files.given and os.path.realpath(files.given.path)
        for file in files.projects:
            if (file.ignore_files or file.rego) and os.path.realpath(file.path) != given:
                self._refuse_secrets_as_policy(file, self._matcher_without(file, anchors))

    def _matcher_without(self, left_out: LevelFile | None, anchors: list[str]) -> Matcher:
        files = self._level_files
        rules = [rule for file in files if file is not left_out for rule in file.rules]
        rules += self._builtin_rules()
        ignoring = dict(files.ignore_files(self.options.ignore_files, anchors, left_out))
        return Matcher(rules, anchors, self.roots.paths, _load_ignore_files(ignoring))

    def _refuse_secrets_as_policy(self, file: LevelFile, others: Matcher) -> None:
        """With `.env` as an ignore file or as data, a refused name would confirm a guess at it."""
        ignore_files = [os.path.normpath(path) for path in file.ignore_files]
        rego = [os.path.normpath(path) for path in file.rego]
        loaded = (path for path in files_of(self.chain) if is_within(path, *rego))
        for path in (*ignore_files, *rego, *loaded):
            names = path.split("/")[1:]
            state = reduce(others.step, names, others.start)
            if state.suspect:
                raise PolicyError(f"{file.path}: {path} has the name of a secret")
            if os.path.isdir(path) or (path.endswith(".rego") and path not in ignore_files):
                continue
            rule = max((state.rule, *(state.by_kind or ())[:1]), key=lambda rule: rule.level)
            if rule.level > READ_ONLY:
                raise PolicyError(f"{file.path}: {path} is {rule.level.label} ({rule})")
            if ".git" in names or is_within(path, *self.private_paths()):
                raise PolicyError(f"{file.path}: {path} is a file of git's or of policyfs's")

    def _builtin_rules(self) -> list[PatternRule]:
        options = self.options
        with Located("--not-secret"):
            not_secret = [parse_pattern(text) for text in options.not_secret]
        not_secret += [each for file in self._level_files for each in file.loosening.not_secret]
        given = [each for rule in self.rules for each in (*rule.patterns, *rule.exceptions)]
        at_roots = (each.anchored and not each.folder for each in (*given, *not_secret))
        if options.insecure_open and any(at_roots):
            raise PolicyError(
                "--insecure-open has no root for a pattern with a separator to start at"
            )
        rules = [builtin.trash_rule(), builtin.packages_rule(), builtin.project_file_rule()]
        if not options.allow_secrets:
            rules += builtin.secret_rules(not_secret)
        if self.git == "hidden":
            rules.append(builtin.git_rule())
        if self.git != "visible":
            rules.append(builtin.other_stores_rule())
        return rules

    def files(self) -> list[str]:
        """The policy's own files and folders, but for those that belong to a project."""
        options = self.options
        files = [*filter(None, [options.level_file]), *self._rego_files]
        if options.policies_json and not is_inline(options.policies_json):
            files.append(options.policies_json)
        return [os.path.abspath(file) for file in files]

    def shared_paths(self) -> list[str]:
        """The policy's files that git may track. They can be read, but not changed."""
        return [name for path in self._shared() for name in spellings(path)]

    def _shared(self) -> list[str]:
        files = (path for file in self._level_files.projects for path in (file.path, *file.rego))
        return [*files, *self._ignoring]

    def private_paths(self) -> dict[str, str]:
        """What no mount and no sandbox may show, wherever it lies, and what each is."""
        return {name: what for path, what in self._own().items() for name in spellings(path)}

    def fixed_paths(self) -> set[str]:
        """The roots, and all that is passed on the way to them and to the private paths.

        Whoever could replace a symlink there could choose the policy of the next start.
        """
        ends = [*self.roots.paths, *self._own(), *self._shared()]
        ends += filter(None, [self.roots.mountpoint])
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


def _load_ignore_files(ignoring: dict[str, list[str]]) -> Iterator[IgnoreFile]:
    for path, folders in ignoring.items():
        lines = parse_ignore_file(read_text(path), path)
        yield from (IgnoreFile(folder, lines) for folder in folders)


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
