import argparse
import json

from policyfs.cli.policy_arguments import add_policy_arguments, policy_options

EXAMPLES = """\
  policyfs check
  policyfs check -c policyfs.json --git safe .
  policyfs check --rego team.rego --json ~/app ~/lib"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("roots", nargs="*", metavar="ROOT", help="the folders (default: the current one)")
    add("--all", action="store_true", help="list every entry; collapse nothing")
    add("--json", action="store_true", help="print JSON")
    add_policy_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    import gc

    from policyfs.cli import check_report, screen
    from policyfs.fs.assemble import assemble
    from policyfs.owner.history import secrets_in_history
    from policyfs.owner.survey import survey
    from policyfs.policy.notices import other_git_default

    gc.disable()  # every entry lives until the exit, so collecting would only take time
    notices = ["--readonly: every change fails, whatever the level"] if arguments.readonly else []
    options = policy_options(arguments, arguments.roots, or_here=True)
    guarded = assemble(options, notices.append)
    notices += other_git_default(guarded.gate.policy)
    with screen.progress() as progress:
        found = survey(guarded, progress)
        history = secrets_in_history(guarded.gate, found, notices.append)
    report = check_report.Report(found, history, notices, arguments.all)
    if arguments.json:
        print(json.dumps(check_report.as_json(report)))
    else:
        screen.show(check_report.as_lines(report))
    return 0
