"""A real object store, as it is: its files, and what git says of the objects in them."""

import bisect
import contextlib
import hashlib
import mmap
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from stat import S_ISDIR

from policyfs.git import direct
from policyfs.git.direct import Stamp, Uninspectable
from policyfs.git.process import Git
from policyfs.policy.disk import clock_tick

ID_BYTES = {"sha1": 20, "sha256": 32}
_PACK_INDEX_START, _PACK_INDEX_IDS_AT = b"\377tOc\0\0\0\2", 8 + 256 * 4
_READ_AT_ONCE = 2000
_is_fan_out = re.compile("[0-9a-f]{2}").fullmatch

Id = bytes  # in hex, as git prints it


def as_lines(words: Iterable[bytes]) -> bytes:
    return b"\n".join([*words, b""])


def batches(items: Sequence[bytes], size: int) -> Iterator[Sequence[bytes]]:
    return (items[at : at + size] for at in range(0, len(items), size))


class ObjectStore:
    def __init__(self, git: Git, path: str, hash_name: str) -> None:
        if hash_name not in ID_BYTES:
            raise Uninspectable("its object format is unknown")
        self.git = git
        self.path = path
        self.hash_name = hash_name
        self.id_bytes = ID_BYTES[hash_name]
        self.empty_tree = hashlib.new(hash_name, b"tree 0\0").hexdigest().encode()
        self._is_id = re.compile(f"[0-9a-f]{{{2 * self.id_bytes}}}").fullmatch
        self._stamps: dict[str, Stamp] = {}
        self._listed: dict[str, list[str]] = {}

    def run(self, arguments: Sequence[str], given: bytes = b"") -> bytes:
        return self.git.run(arguments, given, self.path, self.hash_name)

    def blob_id(self, content: bytes) -> Id:
        digest = hashlib.new(self.hash_name, b"blob %d\0%s" % (len(content), content))
        return digest.hexdigest().encode()

    def blob_ids(self, file: bytes) -> set[Id]:
        """That a work tree's file may have, whose line ends git may have changed."""
        return {self.blob_id(file), self.blob_id(file.replace(b"\r\n", b"\n"))}

    def has_changed(self, folder: str | None = None) -> bool:
        if folder:
            return direct.stamp(f"{self.path}/{folder}") != self._stamps.get(folder)
        return self._folder_stamps() != self._stamps

    def _folder_stamps(self) -> dict[str, Stamp]:
        found = direct.stamps(self.path)
        return {name: found[name] for name in found if name == "pack" or _is_fan_out(name)}

    def take_stock(self) -> tuple[set[Id], set[str]]:
        """The loose objects, and the packs' names. Objects never change, so names say it all."""
        now, stamps = time.time_ns(), self._folder_stamps()
        for name, stamp in stamps.items():
            if stamp and stamp != self._stamps.get(name):
                folder = direct.stat(f"{self.path}/{name}")
                if folder and not S_ISDIR(folder.st_mode):
                    raise Uninspectable(f"{self.path}/{name} is not a folder")
                files = direct.listing(f"{self.path}/{name}")
                self._listed[name] = [e.name for e in files if e.is_file(follow_symlinks=False)]
                if stamp[3] + clock_tick(stamp[3]) >= now:
                    stamps[name] = None  # another change could leave the same stamp
        self._stamps = stamps
        listed = {name: self._listed[name] for name in stamps if name in self._listed}
        in_pack = set(listed.pop("pack", ()))
        packs = {name[:-4] for name in in_pack if name.endswith(".idx") and name[0] != "."}
        loose = (start + rest for start, names in listed.items() for rest in names)
        return (
            {each.encode() for each in loose if self._is_id(each)},
            {name for name in packs if f"{name}.pack" in in_pack},
        )

    def pack(self, name: str) -> str:
        """Its path, without the ending."""
        return f"{self.path}/pack/{name}"

    @contextlib.contextmanager
    def _pack_index(self, pack: str) -> Iterator[tuple[mmap.mmap, range]]:
        """The content, and where its sorted ids stand (gitformat-pack(5))."""
        with (
            direct.open_file(f"{pack}.idx") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content,
        ):
            start = _PACK_INDEX_IDS_AT
            end = start + int.from_bytes(content[start - 4 : start]) * self.id_bytes
            if content[:8] != _PACK_INDEX_START or end > len(content):
                raise Uninspectable(f"{pack}.idx is damaged or of an unknown version")
            yield content, range(start, end, self.id_bytes)

    def ids_in(self, pack: str) -> list[Id]:
        with self._pack_index(pack) as (content, places):
            ids = content[places.start : places.stop]
        return ids.hex(" ", self.id_bytes).encode().split()

    def found_in(self, pack: str, ids: Collection[Id]) -> set[Id]:
        if not ids:
            return set()
        with self._pack_index(pack) as (content, places):

            def id_at(place: int) -> Id:
                return content[place : place + self.id_bytes].hex().encode()

            nearest = ((each, bisect.bisect_left(places, each, key=id_at)) for each in ids)
            return {each for each, at in nearest if at < len(places) and id_at(places[at]) == each}

    def check(self, names: Collection[bytes], field: str) -> list[bytes | None]:
        """One of cat-file's fields for each name, or None if there is no such object."""
        if not names:
            return []
        answer = self.run(["cat-file", "--buffer", f"--batch-check=%({field})"], as_lines(names))
        return [None if b" " in line else line for line in answer.splitlines()]

    def read(self, ids: Collection[Id]) -> Iterator[tuple[Id, bytes]]:
        """Those that are there."""
        for batch in batches(list(ids), _READ_AT_ONCE):
            answer, at = self.run(["cat-file", "--buffer", "--batch"], as_lines(batch)), 0
            for each in batch:
                end = answer.index(b"\n", at)
                header, at = answer[at:end].split(), end + 1
                if len(header) == 3:
                    yield each, answer[at : (at := at + int(header[2]))]
                    at += 1

    def read_small(self, ids: Collection[Id], most: int) -> Iterator[tuple[Id, bytes]]:
        sizes = zip(ids, self.check(ids, "objectsize"), strict=True)
        small = [each for each, size in sizes if size and int(size) <= most]
        for batch in batches(small, max(1, (64 << 20) // most)):
            yield from self.read(batch)

    def repack(self, pack: str, ids: Iterable[Id], into: str) -> str:
        """A new pack of some of one pack's objects. Git sees no other, so it can add none."""
        with self.git.storage.temporary_folder() as alone:
            os.mkdir(f"{alone}/pack")
            for ending in (".pack", ".idx"):
                os.symlink(pack + ending, f"{alone}/pack/source{ending}")
            # No search for new deltas: those between the objects that stay are kept as they are.
            arguments = ["pack-objects", "-q", "--window=0", "--delta-base-offset", f"{into}/pack"]
            name = self.git.run(arguments, as_lines(ids), alone, self.hash_name)
        return f"{into}/pack-{name.strip().decode()}"
