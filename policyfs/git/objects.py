"""`objects` in the view: the real objects that may be read, and stand-ins for the withheld.

Git writes into a private folder. When it gives an object or a pack its final name, the content is
hashed anew and copied into the real store, so no stand-in can get there. Real objects are never
changed or deleted: each pack has a `.keep`, and removing a real object succeeds and does nothing.
"""

import contextlib
import errno
import hashlib
import os
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import BinaryIO, NamedTuple

from policyfs.git import direct
from policyfs.git.history import History
from policyfs.git.object_store import Id, ObjectStore
from policyfs.git.process import GitFailed
from policyfs.git.repository import STAND_IN
from policyfs.git.storage import remove_tree, trim_cache
from policyfs.linux.descriptor import Descriptor

_CHUNK, _QUICK_BYTES = 1 << 20, 64 << 10
_STAND_IN_BYTES = 160  # at most
_stand_ins_in = re.compile(rb"(?<![^\n\0])%s(\w+)" % STAND_IN).findall
_is_loose = re.compile(r"objects/([0-9a-f]{2})/([0-9a-f]{38,62})").fullmatch
_is_pack = re.compile(r"objects/pack/([^./][^/]*)\.(?:pack|idx)").fullmatch
_is_folder = re.compile(r"objects(/(info|pack|[0-9a-f]{2}))?").fullmatch


class _Served(NamedTuple):
    loose: set[Id]
    stand_ins: set[Id]
    packs: dict[str, str]  # each file's name, and the file behind it


@lru_cache(100)
def id_in(name: str) -> Id | None:
    found = _is_loose(name)
    return (found[1] + found[2]).encode() if found else None


def is_final(name: str) -> bool:
    return bool(_is_loose(name) or _is_pack(name))


def is_folder(name: str) -> bool:
    return bool(_is_folder(name))


def small_content(draft: str) -> bytes | None:
    """The file of a blob or a tree that is quicker to take in than to hand to a thread."""
    with Descriptor(direct.open_regular(draft)) as fd:
        packed, inflater = os.read(fd, _QUICK_BYTES), zlib.decompressobj()
    try:
        start = inflater.decompress(packed, 4 * _QUICK_BYTES)
    except zlib.error:
        return None
    return packed if inflater.eof and start.startswith((b"blob", b"tree")) else None


class Objects:
    def __init__(self, real: str, private: str) -> None:
        """Both are git folders."""
        self._real, self._private = real, private
        self._served = _Served(set(), set(), {})
        self._made: set[Id] = set()
        self._written: set[str] = set()  # private folders and stand-ins
        self._unserved: set[Id] = set()
        self._left_out: dict[str, frozenset[Id]] = {}  # which of those each pack holds
        self._copies: dict[tuple[str, frozenset[Id]], str] = {}

    # Serving

    def serves(self, object_id: Id) -> bool:
        served = self._served
        return object_id in served.loose or object_id in self._made or object_id in served.stand_ins

    def backing(self, name: str) -> str:
        private, served = f"{self._private}/{name}", self._served
        if object_id := id_in(name):
            if object_id in self._made or object_id in served.loose:
                return f"{self._real}/{name}"
            if object_id in served.stand_ins and name not in self._written:
                text = STAND_IN + object_id + b"\n"
                direct.write(private, zlib.compress(b"blob %d\0%s" % (len(text), text)), 0o444)
                self._written.add(name)
        elif name.startswith("objects/pack/"):
            return served.packs.get(name[len("objects/pack/") :], private)
        elif name == "objects/info/commit-graph":
            return private if os.path.lexists(private) else f"{self._real}/{name}"
        elif name not in self._written and _is_folder(name):
            direct.make_folder(private)
            self._written.add(name)
        return private

    def is_hosts(self, name: str) -> bool:
        """Or a part of how we serve the host's objects. Either way it stays as it is."""
        return self.backing(name) != f"{self._private}/{name}" or name in self._written

    def names(self, folder: str) -> Collection[str]:
        """Beside the private ones."""
        served = self._served
        if folder == "objects/pack":
            return served.packs
        if folder == "objects/info":
            return ["commit-graph"]
        ids = (*served.loose, *self._made, *served.stand_ins)
        if folder == "objects":
            return {"info", "pack", *(each[:2].decode() for each in ids)}
        start = folder[-2:].encode()
        return [each[2:].decode() for each in ids if each.startswith(start)]

    def serve(self, history: History) -> None:
        unserved, catalog = history.unserved, history.catalog
        packs: dict[str, str] = {}
        if unserved != self._unserved:
            self._unserved, self._left_out = unserved, {}
        for name in catalog.packs:
            source = pack = history.store.pack(name)
            if name not in self._left_out:
                self._left_out[name] = frozenset(history.store.found_in(source, unserved))
            if left_out := self._left_out[name]:
                pack = self._copy_without(history, source, left_out)
            if not pack:
                continue
            shown = os.path.basename(pack)
            packs |= {shown + end: pack + end for end in (".pack", ".idx", ".rev", ".mtimes")}
            for end in (".keep", *[".promisor"] * direct.is_file(f"{source}.promisor")):
                packs[shown + end] = self._empty_file(shown + end)
        before = self._served
        stand_ins = history.withheld | (catalog.strays() & unserved)
        self._served = _Served(catalog.loose - unserved, stand_ins, packs)
        for each in before.stand_ins - stand_ins:
            self._written.discard(name := f"objects/{each[:2].decode()}/{each[2:].decode()}")
            direct.remove(f"{self._private}/{name}")
        if packs != before.packs:  # some readers list the folder only when its time changes
            os.utime(self.backing("objects/pack"))

    def _empty_file(self, name: str) -> str:
        if not os.path.exists(path := f"{self._private}.marks/{name}"):
            direct.write(path, b"")
        return path

    def _copy_without(self, history: History, source: str, left_out: frozenset[Id]) -> str:
        """Empty if nothing is left."""
        if (key := (source, left_out)) not in self._copies:
            digest = hashlib.sha256(repr((source, sorted(left_out))).encode()).hexdigest()[:32]
            try:
                if history.cache is None:
                    raise OSError(errno.ENOSPC, "no cache")
                copy = _pack_in(f"{history.cache}/packs/{digest}", history, source, left_out)
            except (OSError, GitFailed):
                copy = _pack_in(f"{self._private}.packs/{digest}", history, source, left_out)
            self._copies[key] = copy
        return self._copies[key]

    # Taking in

    def take_loose(self, history: History, draft: str, name: str) -> bool:
        """Returns whether it is a commit, a tag, or a tree that a commit may be waiting for."""
        with direct.open_file(draft) as source:
            is_small = os.fstat(source.fileno()).st_size <= _CHUNK
            return self.take_loose_from(history, source, name, is_small)

    def take_loose_from(
        self, history: History, source: BinaryIO, name: str, is_small: bool
    ) -> bool:
        object_id, real = id_in(name), f"{self._real}/{name}"
        assert object_id
        start = bytearray()
        chunks: Iterable[bytes] = self._checked(source, object_id, history.store, start)
        is_there = direct.is_file(real)
        if is_there or is_small:
            chunks = [chunk for chunk in chunks if not is_there]
        if not is_there:
            with direct.replacing(real, 0o444, "tmp_obj_") as copy:
                copy.writelines(chunks)
        history.made.add(object_id)
        self._made.add(object_id)
        return start.startswith((b"commit", b"tag")) or (
            start.startswith(b"tree") and history.awaits_trees
        )

    def _checked(
        self, source: BinaryIO, object_id: Id, store: ObjectStore, start: bytearray
    ) -> Iterator[bytes]:
        """A loose object's file. Raises at the end unless it has that id. Fills in its start."""
        digest, inflater = hashlib.new(store.hash_name), zlib.decompressobj()
        with contextlib.suppress(zlib.error):
            while not inflater.eof and (chunk := source.read(_CHUNK)):
                yield chunk
                while data := inflater.decompress(chunk, _CHUNK):
                    digest.update(data)
                    self._refuse_stand_in(data)
                    start += data[: max(0, 8 - len(start))]
                    chunk = inflater.unconsumed_tail
        if not inflater.eof or inflater.unused_data or digest.hexdigest().encode() != object_id:
            raise OSError(errno.EINVAL, "the object does not match its name")

    def _refuse_stand_in(self, content: bytes) -> None:
        """As a merge or a tool that rewrites history would store it, under an id of its own."""
        if STAND_IN in content and not self._served.stand_ins.isdisjoint(_stand_ins_in(content)):
            raise OSError(errno.EACCES, "a stand-in cannot be stored")

    def take_pack(self, history: History, draft: str, name: str) -> bool:
        """When the second of its two files arrives. Returns whether it brought anything new."""
        stem, ending = os.path.splitext(f"{self._private}/{name}")
        files = {end: stem + end for end in (".pack", ".idx")} | {ending: draft}
        if not all(map(direct.is_file, files.values())):
            return False
        store = history.store
        with store.git.storage.temporary_folder() as folder:
            os.mkdir(f"{folder}/pack")
            given = ObjectStore(store.git, folder, store.hash_name)
            for end, path in files.items():
                os.link(path, link := given.pack("given") + end, follow_symlinks=False)
                direct.open_file(link).close()  # git would follow a symlink
            ids = store.ids_in(given.pack("given"))
            kinds = zip(ids, store.check(ids, "objecttype"), strict=True)
            known = history.unnamed - self._served.stand_ins
            if not (new := [each for each, kind in kinds if not kind or each in known]):
                return False
            for _, data in given.read_small(new if self._served.stand_ins else (), _STAND_IN_BYTES):
                self._refuse_stand_in(data)
            pack = store.repack(given.pack("given"), new, folder)
            arguments = ["index-pack", "--stdin"]
            arguments += ["--promisor"] * direct.is_file(f"{stem}.promisor")
            direct.make_folder(f"{store.path}/pack")
            with direct.open_file(f"{pack}.pack") as source:
                answer = store.git.run(arguments, b"", store.path, store.hash_name, source=source)
        history.made.update(store.ids_in(store.pack(f"pack-{answer.split()[-1].decode()}")))
        return True


def _pack_in(folder: str, history: History, source: str, left_out: frozenset[Id]) -> str:
    store = history.store
    if not os.path.isdir(folder):
        os.makedirs(draft := f"{folder}.{os.urandom(4).hex()}", 0o700)
        try:
            if ids := [each for each in store.ids_in(source) if each not in left_out]:
                store.repack(source, ids, draft)
            os.symlink(f"{source}.pack", f"{draft}/source")
            os.rename(draft, folder)
        except OSError:
            if not os.path.isdir(folder):  # or another mount was quicker
                raise
        finally:
            remove_tree(draft)
        trim_cache()
    os.utime(folder)
    return next((f"{folder}/{n[:-4]}" for n in os.listdir(folder) if n.endswith(".idx")), "")
