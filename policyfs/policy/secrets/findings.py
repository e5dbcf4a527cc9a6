"""What the content of a file or folder with a secret name says about it."""

from enum import Enum


class Finding(Enum):
    """Each value is the reason as the owner reads it."""

    NOTHING_TO_MASK = "nothing to mask"
    FIXTURE = "a committed test file"
    WRITTEN_HERE = "written through a mount"
    ABSENT = "can be created"
    NO_SECRET_INSIDE = "holds no secret"
    LINK = "has the level of what it leads to"
    NPM_CREDENTIAL = "holds a credential"
    SECRET = "holds values to mask"
    SECRET_INSIDE = "holds a secret"
    UNPARSABLE = "cannot be masked"
    TOO_LARGE = "is over 1 MiB"
    UNREADABLE = "cannot be read"
    SEVERAL_NAMES = "has a second name"
    LEADS_OUTSIDE = "leads outside the roots"

    @property
    def is_ordinary(self) -> bool:
        return self in _ORDINARY


_ORDINARY = (
    *(Finding.NOTHING_TO_MASK, Finding.FIXTURE, Finding.WRITTEN_HERE),
    *(Finding.ABSENT, Finding.NO_SECRET_INSIDE, Finding.LINK),
)
