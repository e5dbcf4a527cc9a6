"""All handlers together. There is no flush: a write has reached the real file when it returns."""

from collections.abc import Callable

from policyfs.audit import AuditLog
from policyfs.fs.handlers.files import Files
from policyfs.fs.handlers.listings import Listings
from policyfs.fs.handlers.metadata import Metadata
from policyfs.fs.kernel import device
from policyfs.fs.tree.view import View


class Filesystem(Metadata, Listings, Files):
    def __init__(self, view: View, audit: AuditLog, on_live: Callable[[], None]) -> None:
        super().__init__(view, audit)
        self.enable_acl = view.gate.policy.options.allow_other
        self._on_live = on_live

    def init(self) -> None:
        self._on_live()
        flags = device.DONT_MASK | device.PARALLEL_DIROPS
        # For other users the kernel must clear set-id bits: a root daemon's writes keep them.
        if not self.gate.policy.options.allow_other:
            flags |= device.HANDLE_KILLPRIV_V2
        self.view.device.amend_init(flags)
