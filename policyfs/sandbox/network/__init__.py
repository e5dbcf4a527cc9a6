"""The sandbox's own network. `control` starts a helper process, which does all the rest."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple


class Plan(NamedTuple):
    reach: Literal["outside", "host", "nothing"]
    ports: Sequence[int]  # of the host's loopback, opened to the command
    # If there is a list, a proxy is the only way out, and a host must match a pattern in each.
    allowed_hosts: Sequence[Sequence[str]]
    record_refusal: Callable[[str, str, str], None]  # the mountpoint, HOST:PORT and the reason
