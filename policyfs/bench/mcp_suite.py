"""The MCP server over stdio, beside the npm reference server on the bare disk."""

import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from policyfs.bench import mcp_http, rules
from policyfs.bench.lab import POLICYFS, Lab, ms_since
from policyfs.bench.mcp_client import Session, read_checked, stdio_session
from policyfs.bench.project import EXTRAS
from policyfs.bench.results import Table, expect, expect_lines
from policyfs.bench.targets import mounted, policyfs_target
from policyfs.bench.trees import NEEDLE, Tree, small_files, write_sources
from policyfs.bench.workloads import ripgrep

_RG = "rg on a mount"
Samples = Iterator[tuple[str, float]]  # a row's name, and milliseconds


class Server(NamedTuple):
    name: str
    tree: Tree
    command: tuple[str, ...]


def measure(lab: Lab) -> list[Table]:
    chosen = lab.settings.chosen("mcp")
    commands = {"policyfs": (*POLICYFS, "mcp", *rules.write_policy(lab.scratch))}
    if "reference" in lab.settings.peers and lab.has("reference", lab.settings.reference):
        commands["reference"] = (lab.settings.reference,)
    with lab.step("generating the tree"):
        servers = [_server(lab, name, command) for name, command in commands.items()]
    ours = servers[0]
    with_rg = "grep" in chosen and lab.has(_RG, "rg")
    lab.let_files_age()

    title = "MCP over stdio: a ratio above 1 means that policyfs is faster"
    ratios = [("reference", "policyfs"), (_RG, "policyfs")]
    stdio = Table("mcp", title, [*commands, _RG], ratios)
    http = mcp_http.new_table()
    for order in lab.rounds(servers):
        for name in (name for name in chosen if name != "http"):
            for server in [ours] if name == "grep" else order:
                with lab.step(f"{name} on {server.name}"):
                    for row, ms in _on_a_new_server(lab, server, name):
                        stdio.add(row, server.name, ms)
        if with_rg:
            target = policyfs_target(lab, "policyfs", ours.tree.root)
            with lab.step(_RG), mounted(lab, target) as mount:
                lab.warm(ours.tree.paths())
                for row, ms in _twice("grep_files", partial(ripgrep, lab, mount.view, ours.tree)):
                    stdio.add(row, _RG, ms)
        if "http" in chosen:
            with lab.step("http"):
                mcp_http.measure(lab, ours.command, ours.tree, http)
    return [stdio, http]


def _server(lab: Lab, name: str, command: tuple[str, ...]) -> Server:
    tree = write_sources(lab.scratch / name, lab.settings.files)
    rules.plant_restricted_files(tree.root)
    (tree.root / ".gitignore").write_text(f"/{EXTRAS}/\n")
    return Server(name, tree, (*command, str(tree.root)))


def _on_a_new_server(lab: Lab, server: Server, name: str) -> list[tuple[str, float]]:
    lab.flush()
    lab.warm(server.tree.paths())
    started = time.perf_counter()
    with stdio_session(lab, *server.command) as session:
        # A real read, since a server may answer `initialize` before it is able to work.
        read_checked(session, server.tree.root / server.tree.files[0])
        if name == "start":
            return [("first answer", ms_since(started))]
        return list(_WORKLOADS[name](session, server.tree))


def _twice(row: str, once: Callable[[], float]) -> Samples:
    yield f"{row}, first", once()
    yield f"{row}, again", once()


def _read(session: Session, tree: Tree) -> Samples:
    paths = small_files(tree)
    return _twice(
        "read_text_file", lambda: sum(read_checked(session, p) for p in paths) / len(paths)
    )


def _write(session: Session, tree: Tree) -> Samples:
    paths = [tree.root / EXTRAS / path.name for path in small_files(tree)]
    for kind in ("new", "existing"):
        text = f"one line of a file that is {kind}\n" * 50
        ms = sum(session.call("write_file", path=str(path), content=text).ms for path in paths)
        for path in paths:
            expect(f"the content of {path.name}", path.read_text(), text)
        yield f"write_file, {kind}", ms / len(paths)
    for path in paths:
        path.unlink()


def _search(session: Session, tree: Tree) -> Samples:
    def once() -> float:
        ms, text = session.call("search_files", path=str(tree.root), pattern="**/*.go")
        wanted = [f"{tree.root}/{name}" for name in tree.files if name.endswith(".go")]
        expect_lines("the result", [_without_level(line) for line in text.splitlines()], wanted)
        return ms

    return _twice("search_files", once)


def _tree(session: Session, tree: Tree) -> Samples:
    def once() -> float:
        ms, text = session.call("directory_tree", path=str(tree.root))
        top = [entry for entry in json.loads(text) if entry["name"] not in (EXTRAS, ".gitignore")]
        expect_lines("the result", list(_paths(top)), tree.files + tree.folders)
        return ms

    return _twice("directory_tree", once)


def _paths(entries: list[dict[str, Any]], above: str = "") -> Iterator[str]:
    for entry in entries:
        yield (path := above + _without_level(entry["name"]))
        yield from _paths(entry.get("children", []), f"{path}/")


def _without_level(name: str) -> str:
    return name.removesuffix(" [read_only]")


def _grep(session: Session, tree: Tree) -> Samples:
    def once() -> float:
        ms, text = session.call(
            "grep_files", path=str(tree.root), pattern=NEEDLE, excludePatterns=[EXTRAS]
        )
        found = [line.removeprefix(f"{tree.root}/").partition(":")[0] for line in text.splitlines()]
        expect_lines("the result", found, tree.with_needle)
        return ms

    return _twice("grep_files", once)


_WORKLOADS: dict[str, Callable[[Session, Tree], Samples]] = {
    "small-read": _read,
    "small-write": _write,
    "search": _search,
    "tree": _tree,
    "grep": _grep,
}
