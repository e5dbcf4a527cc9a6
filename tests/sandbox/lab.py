"""A "host" and an "outside", as two network namespaces joined by a cable and to nothing else.

The servers are threads of the test's process, with sockets that were made in those namespaces.
"""

import contextlib
import http.server
import ipaddress
import os
import shlex
import socket
import socketserver
import struct
import threading
import time

from policyfs.linux import syscalls
from tests.plain_user import as_plain_user, in_namespaces
from tests.support import sh

HOST, HOST6, OUTSIDE, OUTSIDE6 = "198.51.100.1", "2001:db8::1", "198.51.100.2", "2001:db8::2"
RESOLVER = "127.0.0.53"
NAMES = {
    **dict.fromkeys(("web.test", "api.web.test", "other.test", "notweb.test"), OUTSIDE),
    "six.test": OUTSIDE6,
    "loop.web.test": "127.0.0.1",
    "mapped.web.test": "::ffff:127.0.0.1",
    "self.web.test": HOST,
}


class Namespace:
    def __init__(self):
        with _returning():
            syscalls.enter_new_network()
            self.fd = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        self.ip("link set lo up")

    @contextlib.contextmanager
    def entered(self):
        """For this thread, and the programs that it starts."""
        with _returning():
            syscalls.join_namespace(self.fd)
            yield

    def ip(self, *commands):
        with self.entered():
            sh("PATH=$PATH:/usr/sbin; ip -batch -", "/", input="\n".join(commands))


@contextlib.contextmanager
def _returning():
    with open("/proc/thread-self/ns/net") as before:
        try:
            yield
        finally:
            syscalls.join_namespace(before.fileno())


class Lab(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.host, self.outside = Namespace(), Namespace()
        self.callback(os.close, self.host.fd)
        self.callback(os.close, self.outside.fd)
        self.requests, self.queries = [], []
        self._folder = folder
        far_end = f"peer name eth0 netns /proc/{os.getpid()}/fd/{self.outside.fd}"
        self.host.ip(f"link add eth0 type veth {far_end}")
        for side, v4, v6 in ((self.outside, OUTSIDE, OUTSIDE6), (self.host, HOST, HOST6)):
            side.ip(f"addr add {v4}/24 dev eth0", f"addr add {v6}/64 dev eth0 nodad")
            side.ip("link set eth0 up")
        self.host.ip("addr add fe80::5/64 dev eth0 nodad")  # its own can take a second to come
        self.host.ip(f"route add default via {OUTSIDE}", f"route add default via {OUTSIDE6}")
        self.serve(self.outside, "::", 80, "outside")
        self.serve(self.host, "127.0.0.1", 5000, "loopback")
        self.serve(self.host, "::1", 5006, "loopback6")
        self.serve(self.host, "::", 5001, "everywhere")
        self.serve(self.host, "0.0.0.0", 3128, "proxy")
        for address in (RESOLVER, HOST6):
            self._start(self.host, socketserver.UDPServer, address, 53, _Resolver)
        self._start(self.outside, socketserver.UDPServer, OUTSIDE, 53, _Resolver)

    def serve(self, side, address, port, name):
        self._start(side, socketserver.ThreadingTCPServer, address, port, _Page).name = name

    def _start(self, side, kind, address, port, handler):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        settings = {"address_family": family, "daemon_threads": True, "request_queue_size": 100}
        with side.entered():
            server = self.enter_context(type("Server", (kind,), settings)((address, port), handler))
        server.lab = self
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        self.callback(server.shutdown)
        return server

    def run(self, script, cwd, plain=False, resolver=RESOLVER, side=None, prepare=()):
        """Runs bash on the host, among no processes but its own."""
        (settings := self._folder / "resolv.conf").write_text(f"nameserver {resolver}\n")
        prepare = [["mount", "--bind", settings, "/etc/resolv.conf"], *prepare]
        script = f"unset {{http,https,all,no}}_proxy {{HTTP,HTTPS,ALL,NO}}_PROXY\n{script}"
        with (side or self.host).entered():
            if plain:
                return as_plain_user(script, cwd, prepare=prepare)
            return in_namespaces(prepare, ["bash", "-c", script], keep=cwd, cwd=cwd)


def in_sandbox(script, *options):
    return shlex.join(["policyfs", "run", *options, "--", "bash", "-c", script])


class _Page(http.server.BaseHTTPRequestHandler):
    """Answers with its server's name. As a proxy, it plays the far end of a tunnel itself."""

    def do_GET(self):
        self.server.lab.requests.append((self.server.name, self.requestline, self.headers))
        time.sleep(1.2 if self.path == "/slow" else 0)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body or f"{self.server.name}\n".encode())

    do_POST = do_GET

    def do_CONNECT(self):
        self.server.lab.requests.append((self.server.name, self.requestline, self.headers))
        self.send_response(200)
        self.end_headers()
        self.close_connection = False

    def log_message(self, *_):
        pass


class _Resolver(socketserver.BaseRequestHandler):
    def handle(self):
        query, sender = self.request
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode())
            at += 1 + length
        self.server.lab.queries.append(name := ".".join(labels))
        kind, record = int.from_bytes(query[at + 1 : at + 3]), b""
        packed = ipaddress.ip_address(NAMES[name]).packed if name in NAMES else b""
        if len(packed) == {1: 4, 28: 16}.get(kind):
            record = struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(packed)) + packed
        head = query[:2] + struct.pack("!5H", 0x8180 if packed else 0x8183, 1, bool(record), 0, 0)
        sender.sendto(head + query[12 : at + 5] + record, self.client_address)
