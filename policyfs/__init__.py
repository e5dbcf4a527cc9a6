"""A FUSE mirror of chosen folders that checks every operation against a policy."""

from policyfs.linux.python_builds import supply_missing_names

__version__ = "0.1.0"

supply_missing_names()
