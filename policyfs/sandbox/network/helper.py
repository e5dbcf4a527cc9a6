"""The process that makes the sandbox's network, and carries what may cross its border."""

import contextlib
import json
import os
import select
import socket
from collections.abc import Mapping
from typing import Any

from policyfs.sandbox import SandboxError
from policyfs.sandbox.network import Plan, fence, openings, pasta, resets
from policyfs.sandbox.network.control import MAX_MESSAGE_BYTES
from policyfs.sandbox.network.namespace import Namespace
from policyfs.sandbox.network.publishing import Publisher
from policyfs.sandbox.network.relays import in_background

_SECONDS_BETWEEN_LOOKS = 0.25  # for new servers inside; the kernel announces none
_MAX_REPORTED = 100


def serve(plan: Plan, variables: Mapping[str, str], channel: socket.socket) -> None:
    helper = _Helper(plan)
    with contextlib.ExitStack() as cleanup:
        try:
            added = helper.set_up(variables, cleanup)
        except (OSError, SandboxError) as error:
            channel.send(json.dumps({"error": str(error)}).encode())
            return
        ready = json.dumps({"variables": added}).encode()
        socket.send_fds(channel, [ready], helper.namespace.descriptors)
        helper.mountpoint = os.fsdecode(channel.recv(MAX_MESSAGE_BYTES))
        while not select.select([channel], [], [], _SECONDS_BETWEEN_LOOKS)[0]:
            if plan.reach == "outside":
                helper.publisher.update()
        channel.send(json.dumps(helper.report()).encode())


class _Helper:
    def __init__(self, plan: Plan) -> None:
        self.mountpoint = ""
        self._plan = plan
        self._refused: dict[str, bool] = {}  # whether for its local address
        self._pasta: pasta.Pasta | None = None

    def set_up(self, variables: Mapping[str, str], cleanup: contextlib.ExitStack) -> dict[str, str]:
        """Returns the variables to add to the command's."""
        plan, added = self._plan, {}
        self.namespace = namespace = Namespace()
        wanted = {(address, port) for port in plan.ports for address in openings.LOOPBACK}
        if plan.reach == "outside" and plan.allowed_hosts:
            from policyfs.sandbox.network.proxy import Proxy

            # First the ports, so that the proxy picks none of them.
            openings.open_all(namespace, wanted)
            added = Proxy(plan.allowed_hosts, variables, self._refuse).start(namespace)
        elif plan.reach == "outside":
            self._pasta = pasta.Pasta(namespace)
            cleanup.callback(self._pasta.stop)
            self._pasta.wait_until_ready()
            in_background(fence.Fence(namespace, pasta.DEVICE).follow_the_host)
            resets.mend(namespace)
            resolvers = openings.local_resolvers()
            wanted |= resolvers | openings.local_proxies(variables)
            openings.open_all(namespace, wanted, for_datagrams=resolvers)
        else:
            openings.open_all(namespace, wanted)
        self.publisher = Publisher(namespace)
        return added

    def _refuse(self, target: str, reason: str, is_local: bool) -> None:
        if len(self._refused) < _MAX_REPORTED:
            self._refused[target] = is_local
        self._plan.record_refusal(self.mountpoint, target, reason)

    def report(self) -> dict[str, Any]:
        return {
            "died": bool(self._pasta and self._pasta.has_ended()),
            "refused": dict(self._refused),
            "taken": sorted(self.publisher.taken)[:_MAX_REPORTED],
        }
