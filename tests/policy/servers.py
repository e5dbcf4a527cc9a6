"""Remote evaluators on loopback: a scripted one, and the real OPA."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import REPO, eventually

OPA = shutil.which("opa", path=REPO / ".tools/bin") or "opa"


def chain(*entries, mode="all"):
    """The options for a chain. An entry is a URL, a local path, or the file's own object."""
    urls = [each.as_uri() if isinstance(each, os.PathLike) else each for each in entries]
    policies = [{"url": each} if isinstance(each, str) else each for each in urls]
    return "--policies-json", json.dumps({"filesystem": {"mode": mode, "policies": policies}})


def http(body, status="200 OK"):
    return f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def verdict(allow):
    return http(json.dumps({"result": {"allow": allow}}))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        document = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        self.server.targets.add(self.path)
        self.server.asked.append(document)
        reply = self.server.reply(document)
        self.close_connection = reply != verdict(True)
        with contextlib.suppress(ConnectionError):
            for part in [reply] if isinstance(reply, bytes) else reply:
                self.wfile.write(part)


class ScriptedServer(ThreadingHTTPServer):
    """`reply` turns an input document into raw bytes, or into an iterator of them."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.asked, self.targets = [], set()
        self.reply = lambda document: verdict(True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def opa_server(policy, port, *more):
    def is_up():
        assert server.poll() is None, "opa has ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    options = ["--addr", f"127.0.0.1:{port}", "--skip-version-check", "--log-level", "error"]
    with subprocess.Popen([OPA, "run", "--server", *options, *more, policy]) as server:
        try:
            eventually(is_up, within=30)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()
