"""A mount's run: what is noted about it, and its policy read back."""

import os
from collections.abc import Callable

from policyfs.journal import runs
from policyfs.journal.disk import Opener, open_path
from policyfs.journal.recorder import Recorder
from policyfs.policy.headers import identity_of, without_credentials
from policyfs.policy.options import Options
from policyfs.policy.rego.config import is_inline
from policyfs.policy.roots import Roots


def start_recording(
    options: Options,
    roots: Roots,
    mountpoint: str,
    opener: Opener,
    tell: Callable[[str], None],
) -> Recorder:
    """Touches no file before the first change."""
    chain = options.policies_json
    lasting = options._replace(
        roots=roots.paths,
        anchors=[*map(os.path.realpath, options.anchors)],
        level_file=options.level_file and os.path.abspath(options.level_file),
        policies_json=chain and (chain if is_inline(chain) else os.path.abspath(chain)),
        rego=[*map(os.path.abspath, options.rego)],
        headers=without_credentials(options.headers),
        audit_log=options.audit_log and os.path.abspath(options.audit_log),
        undo=None,
    )
    about = runs.describe(
        roots.paths,
        options.undo or (),
        mountpoint=mountpoint,
        identity=identity_of(options.headers),
        policy=lasting._asdict(),
    )

    def open_anywhere(path: str, flags: int) -> int:
        """The git folder of a linked work tree lies outside the roots."""
        return (opener if roots.contain(path) else open_path)(path, flags)

    return Recorder(about, open_anywhere, tell)
