"""Takes the credentials out of the URLs that git notes when it pulls: in reflogs and reftables."""

import os
import re
import struct
import zlib

from policyfs.git.direct import Uninspectable
from policyfs.policy.secrets.credentials import has_secret_shape, without_url_credentials

_MAX_URL_BYTES = 16 << 10
_URL = re.compile(rb"[A-Za-z]{0,8}://[!-~]*")
_REFTABLE_HEADER_BYTES = {1: 24, 2: 28}
_FOOTER_FIELDS = struct.Struct(">QQQQQ")


def scrubbed(text: bytes) -> bytes:
    """Of the same length, so that sizes and offsets stay true."""
    return _URL.sub(_scrubbed_url, text) if b"://" in text else text


def _scrubbed_url(found: re.Match[bytes]) -> bytes:
    url = without_url_credentials(found[0].decode())
    if has_secret_shape(url):
        url = url.partition("?")[0]
    if has_secret_shape(url):
        url = url.partition("://")[0] + "://"
    return url.encode().ljust(len(found[0]))


def read_scrubbed(fd: int, offset: int, size: int) -> bytes:
    before = min(offset, _MAX_URL_BYTES)
    text = os.pread(fd, before + size + _MAX_URL_BYTES, offset - before)
    return scrubbed(text)[before : before + size]


def scrubbed_reftable(table: bytes) -> bytes:
    """The table itself if it has no credential. Otherwise a copy, which needs no log index."""
    try:
        return _scrub_log_blocks(table)
    except (KeyError, IndexError, struct.error, zlib.error):
        raise Uninspectable("a reftable is damaged or of an unknown version") from None


def _scrub_log_blocks(table: bytes) -> bytes:
    header = _REFTABLE_HEADER_BYTES[table[4]]
    footer = len(table) - header - _FOOTER_FIELDS.size - 4
    *positions, start, _ = _FOOTER_FIELDS.unpack_from(table, footer + header)
    at = start or header  # a table of logs alone starts with them
    pieces, is_changed = [table[:at]], False
    while at < footer and table[at : at + 1] == b"g":
        inflater = zlib.decompressobj()
        block = inflater.decompress(memoryview(table)[at + 4 : footer], 1 << 24)
        if not inflater.eof:
            raise zlib.error
        # A message ends in a newline, so no URL runs on into the next record.
        clean = scrubbed(block)
        is_changed |= clean != block
        pieces += [table[at : at + 4], zlib.compress(clean)]
        at = footer - len(inflater.unused_data)
    if not is_changed:
        return table
    ending = table[:header] + _FOOTER_FIELDS.pack(*positions, start, 0)
    return b"".join([*pieces, ending, zlib.crc32(ending).to_bytes(4)])
