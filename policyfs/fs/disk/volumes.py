"""What kind of filesystem a folder is on: can it be watched, and does it fold case?"""

import errno
import fcntl
import os
import struct

from policyfs.linux import syscalls

_EXT4, _F2FS, _TMPFS, _BCACHEFS = 0xEF53, 0xF2F52010, 0x01021994, 0xCA451A4E
_XFS, _BTRFS, _OVERLAY, _RAMFS, _ZFS = 0x58465342, 0x9123683E, 0x794C7630, 0x858458F6, 0x2FC12FC1
_FAT, _EXFAT, _NTFS, _NTFS3 = 0x4D44, 0x2011BAB0, 0x5346544E, 0x7366746E
_CIFS, _SMB2 = 0xFF534D42, 0xFE534D42

_FOLDS_BY_FOLDER = {_EXT4, _F2FS, _TMPFS, _BCACHEFS, _OVERLAY}
_NEVER_FOLDS = {_BTRFS, _RAMFS}
_ALWAYS_FOLDS = {_FAT, _EXFAT, _NTFS, _NTFS3, _CIFS, _SMB2}
# On the others (NFS, 9p, FUSE, ...) files change without this kernel, and so inotify, knowing.
_LOCAL = {*_FOLDS_BY_FOLDER, *_NEVER_FOLDS, _XFS, _ZFS}

_FS_IOC_GETFLAGS = 0x80006601 | struct.calcsize("l") << 16
_FS_CASEFOLD_FL = 0x40000000


class Volumes:
    def __init__(self) -> None:
        self._types: dict[int, int] = {}
        self._probed: dict[int, bool] = {}

    def is_local(self, fd: int, device: int) -> bool:
        return self._type(fd, device) in _LOCAL

    def folds(self, folder_fd: int, device: int, untouchable: frozenset[bytes]) -> bool | None:
        """None if this folder gives no evidence."""
        kind = self._type(folder_fd, device)
        if kind in _FOLDS_BY_FOLDER:
            try:
                flags = fcntl.ioctl(folder_fd, _FS_IOC_GETFLAGS, bytes(8))
            except OSError as error:
                if error.errno not in (errno.ENOTTY, errno.EOPNOTSUPP, errno.EINVAL):
                    raise
                return False  # no flags at all
            return bool(struct.unpack_from("I", flags)[0] & _FS_CASEFOLD_FL)
        if kind in _NEVER_FOLDS or kind in _ALWAYS_FOLDS:
            return kind in _ALWAYS_FOLDS
        # A local volume folds everywhere or nowhere. WSL's drives decide folder by folder.
        found = self._probed.get(device) if kind in _LOCAL else None
        if found is None:
            found = _probe(folder_fd, untouchable)
        if found is None:
            return self._probed.get(device, False if kind in _LOCAL else None)
        self._probed[device] = found or self._probed.get(device, False)
        return found

    def _type(self, fd: int, device: int) -> int:
        if device not in self._types:
            self._types[device] = syscalls.filesystem_type(fd)
        return self._types[device]


def _probe(folder_fd: int, untouchable: frozenset[bytes]) -> bool | None:
    """Asks for a listed name in the other letter case."""
    names = set(os.listdir(folder_fd))
    for name in names:
        other = name.swapcase()
        if name.isascii() and other != name and name.encode() not in untouchable:
            if other in names:
                return False
            if os.access(other, os.F_OK, dir_fd=folder_fd, follow_symlinks=False):
                return True
            if os.access(name, os.F_OK, dir_fd=folder_fd, follow_symlinks=False):
                return False
    return None
