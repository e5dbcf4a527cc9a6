"""The process that makes the sandbox's network, and carries what may cross its border."""

import contextlib
import json
import os
import resource
import select
import socket
from collections.abc import Mapping
from typing import Any

from policyfs.sandbox import SandboxError, SetupError
from policyfs.sandbox.network import Plan, fence, openings, pasta, proxy_settings, resets
from policyfs.sandbox.network.control import MAX_MESSAGE_BYTES
from policyfs.sandbox.network.namespace import Namespace
from policyfs.sandbox.network.publishing import Publisher

_SECONDS_BETWEEN_LOOKS = 0.25  # for new servers inside; the kernel announces none
_MAX_REPORTED = 100


def serve(plan: Plan, variables: Mapping[str, str], channel: socket.socket) -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with contextlib.ExitStack() as cleanup:
        try:
            helper = _Helper(plan, variables, cleanup)
        except (OSError, SandboxError) as error:
            failure = {"error": str(error), "of_bubblewrap": isinstance(error, SetupError)}
            channel.send(json.dumps(failure).encode())
            return
        ready = json.dumps({"variables": helper.added_variables, "stand_ins": helper.stand_ins})
        socket.send_fds(channel, [ready.encode()], helper.namespace.descriptors)
        helper.mountpoint = os.fsdecode(channel.recv(MAX_MESSAGE_BYTES))
        helper.work_until_closed(channel)
        channel.send(json.dumps(helper.report()).encode())


class _Helper:
    def __init__(
        self, plan: Plan, variables: Mapping[str, str], cleanup: contextlib.ExitStack
    ) -> None:
        self.namespace = Namespace()
        self.added_variables: dict[str, str] = {}
        self.stand_ins: dict[str, str] = {}  # for variables that hold a proxy's password
        self.mountpoint = ""
        self._plan = plan
        self._refused: dict[str, bool] = {}  # whether for its local address
        self._pasta: pasta.Pasta | None = None
        self._fence: fence.Fence | None = None
        self._publisher: Publisher | None = None
        ports = {(address, port) for port in plan.ports for address in openings.LOOPBACK}
        if plan.reach == "nothing":
            openings.open_all(self.namespace, ports)
            return
        if plan.allowed_hosts:
            self._start_proxy(ports, variables)
        else:
            self._start_pasta(ports, variables, cleanup)
            self._start_logins(variables)
        self._publisher = Publisher(self.namespace)

    def _start_proxy(self, ports: set[openings.Endpoint], variables: Mapping[str, str]) -> None:
        from policyfs.sandbox.network.proxy import Proxy

        openings.open_all(self.namespace, ports)  # first, so that the proxy picks none of them
        proxy = Proxy(self._plan.allowed_hosts, variables, self._refuse)
        self.added_variables = proxy_settings.pointing_at(proxy.start(self.namespace))

    def _start_logins(self, variables: Mapping[str, str]) -> None:
        """Puts a proxy of ours, which knows the password, before each that needs one."""
        named = proxy_settings.named_proxies(variables)
        for upstream in {each for each in named.values() if each.login and each.scheme == "http"}:
            from policyfs.sandbox.network.proxy import Proxy

            url = Proxy((), variables, self._refuse, upstream).start(self.namespace)
            self.stand_ins |= {name: url for name in named if named[name] == upstream}

    def _start_pasta(
        self,
        ports: set[openings.Endpoint],
        variables: Mapping[str, str],
        cleanup: contextlib.ExitStack,
    ) -> None:
        self._pasta = pasta.Pasta(self.namespace)
        cleanup.callback(self._pasta.stop)
        resolvers = openings.local_resolvers()
        wanted = ports | resolvers | openings.local_proxies(variables)
        openings.open_all(self.namespace, wanted, for_datagrams=resolvers)
        self._pasta.wait_until_ready()
        self._fence = fence.Fence(self.namespace, pasta.DEVICE)
        resets.mend(self.namespace)

    def work_until_closed(self, channel: socket.socket) -> None:
        """An error here ends pasta, so the command never has a network with a stale fence."""
        sources = [channel, self._fence.changes] if self._fence else [channel]
        while channel not in (ready := select.select(sources, [], [], _SECONDS_BETWEEN_LOOKS)[0]):
            if self._fence and ready:
                self._fence.follow_the_host()
            if self._publisher:
                self._publisher.update()

    def _refuse(self, target: str, reason: str, is_local: bool) -> None:
        if len(self._refused) < _MAX_REPORTED:
            self._refused[target] = is_local
        self._plan.record_refusal(self.mountpoint, target, reason)

    def report(self) -> dict[str, Any]:
        return {
            "died": bool(self._pasta and self._pasta.has_ended()),
            "refused": dict(self._refused),
            "taken": sorted(self._publisher.taken)[:_MAX_REPORTED] if self._publisher else [],
        }
