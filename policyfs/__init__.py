"""A FUSE mirror of chosen folders that checks every operation against a policy."""

__version__ = "0.1.0"
