import errno
from typing import Annotated, Any

from pydantic import Field

from policyfs.linux.paths import inside
from policyfs.mcp.errors import ToolError, shown
from policyfs.mcp.registry import READS, changes, tool
from policyfs.mcp.workspace import Workspace

_NO_JOURNAL = "This mount keeps no journal, so its changes can be neither listed nor undone"


def _ask(space: Workspace, operation: str, given: str) -> dict[str, Any]:
    with space.attempt(operation, given) as (path,):
        space.require_inside(operation, path)
        root = inside(path, sorted(space.roots)) if space.narrowed else None
        try:
            return space.mount.journal(operation, path, root or "/")
        except OSError as error:
            if error.errno == errno.ENOTSUP:
                raise ToolError(_NO_JOURNAL) from None
            raise


def _text(heading: str, answer: dict[str, Any]) -> str:
    lines, more = answer["lines"], answer["more"]
    return "\n".join([heading, *map(shown, lines), *[f"... and {more} more"] * bool(more)])


@tool("List Changes", READS)
def list_changes(
    space: Workspace,
    path: Annotated[str | None, Field(description="Only this file or directory")] = None,
) -> str:
    """List what you have added, modified, deleted or moved, and can take back with undo_changes.
    If this session has changed nothing there, it lists the latest one that did."""
    answers = [_ask(space, "changes", each) for each in ([path] if path else space.roots)]
    texts = [_text(f"Changes since {each['started']}:", each) for each in answers if each["lines"]]
    return "\n".join(texts) or "No changes"


@tool("Undo Changes", changes(idempotent=True, destructive=True))
def undo_changes(
    space: Workspace,
    path: Annotated[str, Field(min_length=1, description="A file, or a directory with all in it")],
) -> str:
    """Put a path back as it was before the changes that list_changes shows for it, even if it was
    deleted for good. A file that someone else has changed since is left alone and named."""
    answer = _ask(space, "undo", path)
    if not answer["lines"]:
        return f"No changes to undo at {path}"
    heading = (
        "Not all could be undone:" if answer["incomplete"] else f"Undid the changes to {path}:"
    )
    text = _text(heading, answer)
    if answer["incomplete"]:
        raise ToolError(text)
    return text
