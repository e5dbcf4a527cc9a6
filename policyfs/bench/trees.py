"""Seeded trees shaped like source repositories."""

import random
from pathlib import Path
from typing import NamedTuple

NEEDLE = "FIXME_needle"
_SEED = 1
_NEEDLES = 40
_FILES_PER_FOLDER = 10
_MAX_DEPTH = 8
_MAX_FILE_BYTES = 200_000
_TOP_FOLDERS = ("src", "lib", "tests", "docs", "tools", "vendor")
_SUFFIXES = {".py": 30, ".ts": 20, ".c": 12, ".h": 10, ".go": 8, ".md": 8, ".json": 7, ".yml": 5}
_WORDS = (
    *("account", "buffer", "cache", "client", "codec", "common", "engine", "event", "format"),
    *("graph", "handler", "index", "layout", "model", "network", "option", "parser", "query"),
    *("render", "route", "schema", "server", "session", "stream", "table", "util", "widget"),
)


class Tree(NamedTuple):
    """Paths are relative to `root`."""

    root: Path
    folders: list[str]
    files: list[str]
    with_needle: list[str]

    def paths(self, root: Path | None = None) -> list[Path]:
        """Of its files, or of those in a copy of it."""
        return [(root or self.root) / name for name in self.files]


def write_sources(
    root: Path, count: int, median_bytes: int = 2500, flat: bool = False, seed: int = _SEED
) -> Tree:
    """Folders vary in depth and in how much they hold; most files are small, a few are large."""
    chance = random.Random(seed)
    folders = ["src"] if flat else _folder_names(chance, count // _FILES_PER_FOLDER)
    for folder in folders:
        (root / folder).mkdir(parents=True)
    homes = chance.choices(folders, [chance.lognormvariate(0, 1) for _ in folders], k=count)
    suffixes = chance.choices(list(_SUFFIXES), list(_SUFFIXES.values()), k=count)
    text = _source_text(chance)
    tree = Tree(root, folders, [], [])
    needle_every = max(count // _NEEDLES, 1)
    for number, (home, suffix) in enumerate(zip(sorted(homes), suffixes, strict=True)):
        name = f"{home}/{chance.choice(_WORDS)}_{number}{suffix}"
        size = min(int(median_bytes * chance.lognormvariate(0, 1.2)), _MAX_FILE_BYTES)
        start = chance.randrange(len(text) - size)
        content = text[start : start + size]
        if number % needle_every == 0:
            content += f"\n# {NEEDLE}\n".encode()
            tree.with_needle.append(name)
        (root / name).write_bytes(content)
        tree.files.append(name)
    return tree


def small_files(tree: Tree) -> list[Path]:
    """Up to 200, from all over the tree."""
    paths = [tree.root / name for name in tree.files[:: max(len(tree.files) // 400, 1)]]
    return [path for path in paths if path.stat().st_size <= 4096][:200]


def _folder_names(chance: random.Random, count: int) -> list[str]:
    folders = list(_TOP_FOLDERS)
    while len(folders) < count:
        parent = chance.choice(folders)
        if parent.count("/") + 1 < _MAX_DEPTH:
            folders.append(f"{parent}/{chance.choice(_WORDS)}{len(folders)}")
    return folders


def _source_text(chance: random.Random) -> bytes:
    lines = ("    {}_{} = {}.{}({})\n".format(*chance.choices(_WORDS, k=5)) for _ in range(20_000))
    return "".join(lines).encode()


def write_files(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def write_large_file(path: Path, megabytes: int) -> None:
    """No two pages are alike, so one in the wrong place is noticed."""
    noise = random.Random(_SEED).randbytes(2 << 20)
    with path.open("wb") as file:
        for number in range(megabytes):
            file.write(noise[number : number + (1 << 20)])


def write_python_program(folder: Path, modules: int) -> int:
    """Returns what main.py prints."""
    names = [f"app.part{number // 15}.module{number}" for number in range(modules)]
    body = "".join(f"def {word}(value):\n    return [value, {word!r}]\n" for word in _WORDS)
    files = {"app/__init__.py": ""}
    for number, name in enumerate(names):
        path = name.replace(".", "/")
        files[f"{path}.py"] = f"{body}VALUE = {number}\n"
        files[f"{path.rpartition('/')[0]}/__init__.py"] = ""
    steps = "".join(f"import {name}\ntotal += {name}.VALUE\n" for name in names)
    files["app/start.py"] = f"total = 0\n{steps}"
    files["main.py"] = "from app.start import total\nprint(total)\n"
    write_files(folder, files)
    return sum(range(modules))


_MAKEFILE = """\
out/program: $(patsubst src/%.c,out/%.o,$(wildcard src/*.c))
\tcc -o $@ $^
out/%.o: src/%.c | out
\tcc -MMD -Isrc -Iinclude -c -o $@ $<
out:
\tmkdir out
"""


def write_c_program(folder: Path, units: int) -> int:
    """Returns what out/program prints once it is built."""
    files = {f"include/{word}.h": f"struct {word} {{ int size; }};\n" for word in _WORDS}
    includes = "".join(f"#include <{word}.h>\n" for word in _WORDS)
    for number in range(units):
        files[f"src/unit{number}.c"] = f"{includes}int unit{number}(void) {{ return {number}; }}\n"
    declarations = "".join(f"int unit{number}(void);\n" for number in range(units))
    total = " + ".join(f"unit{number}()" for number in range(units))
    main = f'int main(void) {{ printf("%d\\n", {total}); }}\n'
    files["src/main.c"] = f"#include <stdio.h>\n{declarations}{main}"
    write_files(folder, {**files, "Makefile": _MAKEFILE})
    return sum(range(units))
