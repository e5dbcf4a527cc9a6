"""A local evaluator: Rego files run by regorus."""

import contextlib
import json
import os
import re
import threading
from itertools import pairwise

import regorus

from policyfs.policy.documents import named, read_text
from policyfs.policy.levels import PolicyError
from policyfs.policy.rego.syntax import builtins_called, require_single_value

os.environ["RUST_LIB_BACKTRACE"] = "0"  # an error would otherwise take 0.1 s to describe

DEFAULT_RULE = "data.mcp.filesystem.allow"

_CHANGING_BUILTINS = {"time.now_ns", "rand.intn", "uuid.rfc4122"}


class LocalEvaluator:
    def __init__(self, path: str, rule: str) -> None:
        self.name = path = os.path.abspath(named(path))
        self.files = [path, *_rego_files(path)] if os.path.isdir(path) else [path]
        self._rule = rule
        self._engine = regorus.Engine()
        self._lock = threading.Lock()
        try:
            sources = {file: read_text(file) for file in self.files[1:] or self.files}
            for file, source in sources.items():
                _refuse_swallowed_rules(file, source)
                self._engine.add_policy(file, source)
            modules = json.loads(self._engine.get_ast_as_json())
            builtins = builtins_called(modules)
            self._unused = self._engine.clone()
            if not self.allows("{}"):
                require_single_value(modules, rule)
        except RuntimeError as error:
            raise PolicyError(self.describe(error)) from None
        self.identity = repr((rule, sources, os.stat(regorus.__file__).st_ctime_ns))
        self.stable = not builtins & _CHANGING_BUILTINS

    def allows(self, document: str) -> bool:
        with self._lock:
            try:
                self._engine.set_input_json(document)
                return self._engine.eval_rule(self._rule) is True
            except (RuntimeError, KeyboardInterrupt):
                raise
            except BaseException as panic:  # how regorus's panics arrive
                self._engine = self._unused.clone()
                raise RuntimeError(f"regorus failed: {panic}") from None

    def describe(self, error: Exception) -> str:
        """One line from regorus's source excerpt and backtrace."""
        text = str(error).partition("Stack backtrace")[0].strip()
        if "not a valid rule path" in text:
            return f"{self.name}: has no rule {self._rule}"
        where = re.search(r"--> (.*)", text)
        what = re.search(r"^error: (.*)", text, re.MULTILINE)
        return (
            f"{where[1] if where else self.name}: {' '.join((what[1] if what else text).split())}"
        )


def _refuse_swallowed_rules(file: str, source: str) -> None:
    """An editor may break a line at U+2028 and the like, but a comment runs on past it."""
    as_shown, fault = [], None
    for number, line in enumerate(source.split("\n"), 1):
        code, sign, comment = line.partition("#")
        as_shown.append(code + sign + "\n".join(comment.splitlines()))
        for before, after in pairwise(comment.splitlines(keepends=True)):
            if after.partition("#")[0].strip():
                fault = fault or f"{file}:{number}: U+{ord(before[-1]):04X} does not end a comment"
    if fault:
        with contextlib.suppress(RuntimeError):  # what follows is prose, not Rego
            regorus.Engine().add_policy(file, "\n".join(as_shown))
            raise PolicyError(f"{fault}; replace it with a plain line break")


def _rego_files(folder: str) -> list[str]:
    """Subfolders too, as OPA loads them: a module left out could be the one that denies."""

    def fail(error: OSError) -> None:
        raise PolicyError(f"{error.filename}: {error.strerror}")

    files: dict[str, str] = {}
    for above, _, names in os.walk(folder, onerror=fail):
        paths = (os.path.join(above, name) for name in sorted(names))
        # By real path, since a Kubernetes volume shows each file twice.
        files |= {os.path.realpath(path): path for path in paths if path.lower().endswith(".rego")}
    if not files:
        raise PolicyError(f"{folder}: holds no .rego file")
    return list(files.values())
