"""The keys of the level files that are for `policyfs run`. The sandbox reads no policy itself."""

from typing import NamedTuple

from policyfs.policy.levels import PolicyError
from policyfs.policy.options import Options
from policyfs.policy.project import LevelFiles
from policyfs.policy.rules.level_file import LevelFile


class RunSettings(NamedTuple):
    env: list[str]
    ports: list[int]
    read: list[str]
    write: list[str]
    allow_hosts: list[tuple[str, ...]]  # a host must be in each file's list


def run_settings(options: Options) -> RunSettings:
    settings = RunSettings([], [], [], [], [])
    for file in LevelFiles(options):
        check_hosts(file)
        settings.env.extend(file.loosening.env)
        settings.ports.extend(file.loosening.ports)
        settings.read.extend(file.loosening.read)
        settings.write.extend(file.loosening.write)
        if file.allow_hosts is not None:
            settings.allow_hosts.append(file.allow_hosts)
    return settings


def check_hosts(file: LevelFile) -> None:
    for pattern in file.allow_hosts or ():
        from policyfs.sandbox.network.hosts import parse_pattern

        try:
            parse_pattern(pattern)
        except ValueError as error:
            raise PolicyError(f"{file.path}: allow_hosts: {error}") from None
