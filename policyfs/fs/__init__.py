"""The FUSE daemon. Only `store.py` opens the real files; only `handlers/` answers the kernel."""
