"""The unlisted command behind `client.Launch`."""

from policyfs.cli.terminal import tell


def serve(label: str) -> None:
    from policyfs.fs.private import serve_private  # only the daemon pays for the import

    serve_private(label, tell)
