"""A local evaluator: Rego files run by regorus."""

import contextlib
import json
import os
import re
import threading
from itertools import pairwise

import regorus

from policyfs import __version__
from policyfs.policy.documents import named, read_text
from policyfs.policy.levels import PolicyError
from policyfs.policy.rego import functions
from policyfs.policy.rego.folder import Folder
from policyfs.policy.rego.rewrite import Rewriter, original_line
from policyfs.policy.rego.syntax import builtins_called, read_modules, require_single_value

os.environ["RUST_LIB_BACKTRACE"] = "0"  # an error would otherwise take 0.1 s to describe

DEFAULT_RULE = "data.mcp.filesystem.allow"
_UNLIMITED = 1 << 30  # the size of the files is limited when they are read


class LocalEvaluator:
    def __init__(self, path: str, rule: str) -> None:
        self.name = path = os.path.abspath(named(path))
        self._rule = rule
        self._of_thread = threading.local()  # regorus panics if an engine changes threads
        self._rewritten: dict[str, Rewriter] = {}
        folder = Folder(path) if os.path.isdir(path) else None
        self.files = [path, *folder.files] if folder else [path]
        self.token_files: list[str] = []
        sources = {file: read_text(file) for file in (folder.modules if folder else [path])}
        try:
            modules = read_modules(_parse(sources))
            self.stable = not builtins_called(modules) & functions.CHANGING
            self._data = folder.data(modules) if folder else "{}"
            self._rewritten = {module.file: Rewriter(module) for module in modules}
            self._try_patterns()
            if not self.allows("{}"):
                require_single_value(modules, rule)
        except RecursionError:
            raise PolicyError(f"{path}: is nested too deeply") from None
        except RuntimeError as error:
            raise PolicyError(self.describe(error)) from None
        engine_version = __version__, os.stat(regorus.__file__).st_ctime_ns
        texts = [each.text for each in self._rewritten.values()]
        self.identity = repr((rule, texts, self._data, engine_version))

    @property
    def _engine(self) -> regorus.Engine:
        if not hasattr(self._of_thread, "engine"):
            self._of_thread.engine = _loaded_engine(self._rewritten, self._data)
        return self._of_thread.engine

    def allows(self, document: str) -> bool:
        engine = self._engine
        try:
            engine.set_input_json(document)
            return engine.eval_rule(self._rule) is True
        except (RuntimeError, KeyboardInterrupt):
            raise
        except BaseException as panic:  # how regorus's panics arrive
            del self._of_thread.engine
            raise RuntimeError(f"regorus failed: {panic}") from None

    def describe(self, error: Exception) -> str:
        """One line from regorus's source excerpt and backtrace."""
        if "not a valid rule path" in str(error):
            return f"{self.name}: has no rule {self._rule}"
        where = self.name
        for file, line in re.findall(r"--> (.*):(\d+):\d+", str(error)):
            if file in self._rewritten:
                where = f"{file}:{original_line(self._rewritten[file].text, int(line))}"
            elif not self._rewritten:
                where = f"{file}:{line}"
            else:
                continue
            break
        return f"{where}: {_cause(error)}"

    def _try_patterns(self) -> None:
        """A bad pattern in a list should stop the start, not deny each request that reaches it."""
        for file, rewritten in self._rewritten.items():
            for line, trial in dict.fromkeys(rewritten.trials):
                engine = self._engine.clone()
                try:
                    source = f"{rewritten.header}\npolicyfs_trial := [x | x := {trial}]"
                    package = engine.add_policy("trial", source)
                    engine.set_input_json("{}")
                    engine.eval_rule(f"{package}.policyfs_trial")
                except RuntimeError as error:
                    if "PatternError" in str(error):  # else it depends on the request
                        raise PolicyError(f"{file}:{line}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    text = str(error).partition("Stack backtrace")[0].strip()
    what = re.search(r"^error: (.*)", text, re.MULTILINE)
    cause = " ".join((what[1] if what else text).split())
    cause = re.sub(r"^extension '(.*?)' raises Python error: \w+:", r"\1:", cause)
    return re.sub(r"^policyfs_\w+: ", "", cause)


def _blank_engine() -> regorus.Engine:
    engine = regorus.Engine()
    engine.set_policy_length_config(
        max_col=_UNLIMITED, max_file_bytes=_UNLIMITED, max_lines=_UNLIMITED
    )
    return engine


def _parse(sources: dict[str, str]) -> list[object]:
    engine = _blank_engine()
    for file, source in sources.items():
        _refuse_swallowed_rules(file, source)
        engine.add_policy(file, source)
    return list(json.loads(engine.get_ast_as_json()))


def _loaded_engine(modules: dict[str, Rewriter], data: str) -> regorus.Engine:
    engine = _blank_engine()
    for name, function in functions.EXTENSIONS.items():
        engine.add_extension(name, function.__code__.co_argcount, function)
    for file, rewritten in modules.items():
        engine.add_policy(file, rewritten.text)
    if any(functions.PACKAGE in rewritten.text for rewritten in modules.values()):
        engine.add_policy(functions.PACKAGE, functions.MODULE)
    engine.add_data_json(data)
    return engine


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
            _blank_engine().add_policy(file, "\n".join(as_shown))
            raise PolicyError(f"{fault}; replace it with a plain line break")
