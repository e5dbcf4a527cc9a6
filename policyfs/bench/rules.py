"""The policy under which policyfs is measured. It hides nothing that a workload needs."""

import json
from pathlib import Path

from policyfs.bench.trees import write_files

USUAL_RULES = 50
HIDDEN_FILE = "extras/secrets/token"
DENIED_FILE = "extras/backup.sqlite"

# Every form of pattern. The first few match parts of the generated trees.
_FIRST_RULES = (
    ("secrets", "hidden"),
    ("vendor/**", "read_only"),
    ("docs/**/*.md", "read_only"),
    ("src/*/*.yml", "read_only"),
    ("**/.github/workflows", "read_only"),
)
_RULE_FORMS = (
    ("private{}", "hidden"),
    ("*.vault{}", "hidden"),
    ("customer{}_*", "protected"),
    ("deploy/site{}/*.yml", "protected"),
    ("src/**/generated{}", "read_only"),
    ("*password{}*", "hidden"),
    ("**/keys{}/**", "hidden"),
    ("lib/*/release{}-?.json", "read_only"),
    ("tools/signing{}.cfg", "protected"),
)
_REGO = """\
package mcp.filesystem

default allow := false

reads := {"stat", "readdir", "readlink", "readFile"}

inside(path) if startswith(path, SCRATCH)

database if regex.match(`\\.(sqlite|db)$`, input.path)

allow if {
    input.operation in reads
    inside(input.path)
    not database
}

allow if {
    not input.operation in reads
    inside(input.path)
    inside(object.get(input, "destination", input.path))
    not database
    not glob.match("**/migrations/*", ["/"], input.path)
}
"""


def write_policy(scratch: Path, count: int = USUAL_RULES, with_rego: bool = True) -> list[str]:
    """Returns the command-line options for `count` rules and Rego. With no rules, neither."""
    if not count:
        return ["--git", "safe", "--allow-secrets"]
    rules = list(_FIRST_RULES)
    for number in range(count - len(rules)):
        form, level = _RULE_FORMS[number % len(_RULE_FORMS)]
        rules.append((form.format(number), level))
    document = {"version": 1, "rules": [{"pattern": p, "level": level} for p, level in rules]}
    levels, rego = scratch / f"levels{count}.json", scratch / "policy.rego"
    levels.write_text(json.dumps(document))
    rego.write_text(_REGO.replace("SCRATCH", json.dumps(f"{scratch}/")))
    return ["--git", "safe", "-c", str(levels), *(["--rego", str(rego)] if with_rego else [])]


def plant_restricted_files(root: Path) -> None:
    """One for the rules and one for Rego, by which to see that both are in force."""
    write_files(root, {HIDDEN_FILE: "secret\n", DENIED_FILE: "secret\n"})
