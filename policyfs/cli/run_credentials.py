"""Tells the sandbox, which holds no policy, what a credential is."""

from collections.abc import Mapping, Sequence

from policyfs.policy.secrets.credentials import has_secret_shape, names_credential

_SWITCHES = ("", "0", "1", "true", "false", "yes", "no", "on", "off")  # as in NO_AUTH=1


class Credentials:
    def __init__(self, roots: Sequence[str]) -> None:
        self._roots = roots

    def among(self, variables: Mapping[str, str]) -> set[str]:
        from policyfs.policy.secrets.roots import masked_values  # once the daemon is starting

        # direnv and its kin export these, which would undo hiding the file.
        loaded = variables.get("DIRENV_DIR", "").removeprefix("-")  # it may lie above the roots
        masked = masked_values([*self._roots, *filter(None, [loaded])])
        return {
            name
            for name, value in variables.items()
            if value.lower() not in _SWITCHES
            and (names_credential(name) or value in masked or _has_shape(name, value))
        }

    def appear_in(self, text: str) -> bool:
        return has_secret_shape(text)


def _has_shape(name: str, value: str) -> bool:
    """A proxy's URL needs no scheme: `me:password@host:3128`."""
    return has_secret_shape(value) or (name.lower().endswith("_proxy") and "@" in value)
