"""The options that every command with a policy takes."""

import argparse
import os
from collections.abc import Sequence

from policyfs.policy.levels import PolicyError
from policyfs.policy.options import Options


class _Once(argparse.Action):
    """A second policy file must not silently replace the first."""

    def __call__(self, parser, namespace, values, option_string=None):  # type: ignore[no-untyped-def]
        if getattr(namespace, self.dest) is not None:
            parser.error(f"{option_string} can be given only once")
        setattr(namespace, self.dest, values)


def add_policy_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("policy").add_argument
    add("--allowed-paths", action="append", default=[], metavar="A,B", help="more roots")
    add("-c", "--file-security-config", action=_Once, metavar="FILE", help="the level file")
    add(
        "--ignore-file",
        action="append",
        default=[],
        metavar="FILE",
        help="make what this gitignore-style file matches protected",
    )
    add("--policies-json", action=_Once, metavar="JSON_OR_FILE", help="the Rego chain")
    add("--rego", action="append", default=[], metavar="PATH", help="a Rego file or folder")
    add(
        "--mcp-header",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="an entry of input.mcp_headers",
    )
    add("--readonly", action="store_true", help="fail every change")
    add("--allow-secrets", action="store_true", help="drop the built-in secret rules")
    add("--redact", action="store_true", help="show built-in secrets with their values masked")
    add(
        "--not-secret",
        action="append",
        default=[],
        metavar="PATTERN",
        help="exempt a pattern from the built-in secret rules",
    )
    add(
        "--git",
        choices=("hidden", "safe", "visible"),
        help="what to show of .git (default: safe, but hidden with -c or Rego outside `run`)",
    )
    add("--insecure-open", action="store_true", help="use the whole disk as the root")
    add("--audit-log", metavar="FILE", help="default: $XDG_STATE_HOME/policyfs/audit.jsonl")
    add(
        "--audit",
        choices=("denied", "changes", "all", "off"),
        help="what to record (default: denied)",
    )


def policy_options(
    arguments: argparse.Namespace, roots: Sequence[str], or_here: bool = False
) -> Options:
    """`Options()` if no policy option and no root was given."""
    listed = [path.strip() for paths in arguments.allowed_paths for path in paths.split(",")]
    named = tuple(map(os.path.expanduser, [*roots, *filter(None, listed)]))
    given = Options(
        roots=named or ((".",) if or_here and not arguments.insecure_open else ()),
        level_file=arguments.file_security_config,
        ignore_files=tuple(arguments.ignore_file),
        policies_json=arguments.policies_json,
        rego=tuple(arguments.rego),
        headers=dict(map(parse_header, arguments.mcp_header)),
        readonly=arguments.readonly,
        allow_secrets=arguments.allow_secrets,
        redact=arguments.redact,
        not_secret=tuple(arguments.not_secret),
        git=arguments.git,
        insecure_open=arguments.insecure_open,
        audit_log=arguments.audit_log,
    )
    return given._replace(audit=arguments.audit or given.audit)


def parse_header(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise PolicyError("--mcp-header takes KEY=VALUE")
    return key.strip().lower(), value
