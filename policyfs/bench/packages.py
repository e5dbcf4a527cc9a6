"""The pinned packages of the tools suite. Their own clients fetch them once, into a cache."""

import hashlib
import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from policyfs.bench.lab import Lab
from policyfs.bench.trees import write_files

NPM = ("npm", "--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts")
PNPM_INSTALL = ("install", "--ignore-scripts", "--reporter=append-only", "--no-optional")
PNPM_STORE = "pnpm-store"
APP = {"express": "4.21.2", "rxjs": "7.8.1", "typescript": "5.6.3"}
LIBRARIES = {
    "iniconfig": "2.0.0",
    "networkx": "3.4.2",
    "packaging": "24.2",
    "pluggy": "1.5.0",
    "pytest": "8.3.5",
    "toolz": "1.0.0",
}
_LARGE_APP = {"react-scripts": "5.0.1", "date-fns": "2.30.0", "@mui/material": "5.16.7"}
_PNPM = "pnpm@9.15.9"
_INSTALLERS = ("pip==25.0.1", "uv==0.8.22")
# With these, the dependencies of what is pinned stay the same too.
_NPM_PINNING = "--before=2025-04-01"
_PNPM_SETTINGS = "resolution-mode=time-based\nupdate-notifier=false\n"


class Packages(NamedTuple):
    name: str
    fetch: Callable[[Lab, Path], None]
    pins: object
    programs: tuple[str, ...] = ()

    def folder(self, lab: Lab) -> Path:
        """Other pins get another folder."""
        version = hashlib.sha256(repr(self.pins).encode()).hexdigest()[:8]
        return Path(lab.settings.cache, f"{self.name}-{version}").resolve()

    def provide(self, lab: Lab) -> None:
        folder = self.folder(lab)
        if not (folder / "complete").exists():
            with lab.step(f"fetching the {self.name} packages"):
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(parents=True)
                self.fetch(lab, folder)
                (folder / "complete").touch()


def _write_manifest(folder: Path, dependencies: dict[str, str]) -> None:
    manifest = {"name": "app", "private": True, "dependencies": dependencies}
    write_files(folder, {"package.json": json.dumps(manifest)})


def _fetch_with_npm(lab: Lab, folder: Path) -> None:
    _write_manifest(folder / "app", APP)
    # Without addresses in the lock file, `npm ci` would ask the registry for them.
    options = (_NPM_PINNING, "--omit-lockfile-registry-resolved=false", "--cache", folder / "cache")
    lab.run(*NPM, "install", *options, cwd=folder / "app")


def _fetch_with_pnpm(lab: Lab, folder: Path, dependencies: dict[str, str]) -> None:
    lab.run(*NPM, "install", "--prefix", folder, "--cache", lab.scratch / "npm", _PNPM)
    _write_manifest(folder / "app", dependencies)
    write_files(folder / "app", {".npmrc": _PNPM_SETTINGS})
    places = (f"--store-dir={folder / PNPM_STORE}", f"--config.cache-dir={lab.scratch / 'pnpm'}")
    lab.run(pnpm(folder), *PNPM_INSTALL, *places, cwd=folder / "app")


def pnpm(folder: Path) -> Path:
    return folder / "node_modules/.bin/pnpm"


def _fetch_wheels(lab: Lab, folder: Path) -> None:
    pip = (folder / "tools/bin/pip", "--no-cache-dir")
    lab.run(sys.executable, "-m", "venv", folder / "tools")
    lab.run(*pip, "install", "--only-binary=:all:", *_INSTALLERS)
    pins = (f"{name}=={version}" for name, version in LIBRARIES.items())
    lab.run(*pip, "download", "--only-binary=:all:", "--no-deps", "-d", folder / "wheels", *pins)
    lab.run(*uv_install(folder), "--target", folder / "installed")  # fills uv's cache


def wheels(folder: Path) -> list[Path]:
    return sorted((folder / "wheels").iterdir())


def uv_install(folder: Path) -> list[str | Path]:
    """It copies on the disk too, as it must from its cache to any mount."""
    options = ("--no-config", "--offline", "--no-index", "--no-deps", "--link-mode=copy")
    places = ("--cache-dir", folder / "cache", "--python", folder / "tools/bin/python")
    return [folder / "tools/bin/uv", "pip", "install", *options, *places, *wheels(folder)]


FOR_NPM = Packages("npm", _fetch_with_npm, (APP, _NPM_PINNING), ("node", "npm"))
FOR_PNPM = Packages(
    "pnpm", lambda lab, folder: _fetch_with_pnpm(lab, folder, APP), (_PNPM, APP), ("node", "npm")
)
LARGE_TREE = Packages(
    "pnpm-tree",
    lambda lab, folder: _fetch_with_pnpm(lab, folder, _LARGE_APP),
    (_PNPM, _LARGE_APP),
    ("node", "npm"),
)
FOR_PYTHON = Packages("python", _fetch_wheels, (_INSTALLERS, LIBRARIES, sys.version))
