"""`policyfs run`: a bubblewrap sandbox in which the roots exist only as the mount shows them."""


class SandboxError(Exception):
    """The sandbox cannot be made as asked, so the command has not run. The message is one line."""


class NetworkError(SandboxError):
    """The sandbox cannot have a network of its own."""


class SetupError(SandboxError):
    """bubblewrap itself failed, so the cause may be a setting of the machine."""
