import argparse

EXAMPLES = """\
  source <(policyfs completion bash)
  policyfs completion zsh > "${fpath[1]}/_policyfs"
  policyfs completion fish > ~/.config/fish/completions/policyfs.fish"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="the shell to print it for")


def run(arguments: argparse.Namespace) -> int:
    import shtab

    from policyfs.cli.main import build_parser

    parsers = [build_parser()]
    for parser in parsers:
        for action in parser._actions:  # argparse has no public list
            takes = str(action.metavar)
            if isinstance(action.choices, dict):
                parsers += action.choices.values()
            elif "FILE" in takes or "PATH" in takes:
                action.complete = shtab.FILE  # type: ignore[attr-defined]
            elif "ROOT" in takes or "MOUNTPOINT" in takes or "FOLDER" in takes:
                action.complete = shtab.DIRECTORY  # type: ignore[attr-defined]
    print(shtab.complete(parsers[0], arguments.shell))
    return 0
