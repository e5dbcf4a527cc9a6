import argparse
import json

EXAMPLES = """\
  policyfs doctor
  policyfs doctor --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    from policyfs.cli.screen import coloured, show
    from policyfs.owner.probes import examine

    findings = []
    for each in examine():
        findings.append(each)
        if arguments.json:
            continue
        show([[coloured(each.status, 9), (f"{each.name:<17}", "bold"), (each.detail, "")]])
        if each.fix:
            show([[(f"{'':9}Needed for {each.needed_for}. To fix it:", "")]])
            show([(f"{'':11}{line}", "cyan")] for line in each.fix.splitlines())
    usable = all(each.status != "failed" for each in findings)
    if arguments.json:
        print(json.dumps({"ok": usable, "checks": [each._asdict() for each in findings]}, indent=2))
    return 0 if usable else 1
