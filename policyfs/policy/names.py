"""File names that deceive a reader or that a filesystem takes for another name."""

import re
import unicodedata

_INVISIBLE = "\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u206f\ufeff"
_DECEPTIVE = f"[\x00-\x1f\x7f{_INVISIBLE}]"

# What Windows filesystems read as a device, a stream, a path, an 8.3 alias or a shorter name.
_WINDOWS_ALIAS = (
    r"(?is)(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *(\..*)?"
    r"|.*[:\\].*|[^.]{1,6}~\d+(\.[^.]{0,3})?|.*[. ]"
)


def is_deceptive(name: str) -> bool:
    """Whether the name holds an ASCII control, bidi or zero-width character."""
    return not name.isprintable() and re.search(_DECEPTIVE, name) is not None


def is_windows_alias(name: str) -> bool:
    return re.fullmatch(_WINDOWS_ALIAS, name) is not None


def fold(name: str) -> str:
    """One spelling for all those that a case-folding filesystem may treat as the same name."""
    if name.isascii():
        return name.lower()
    visible = re.sub(f"[{_INVISIBLE}]", "", name)
    # NTFS and exFAT compare upper case, which joins letters that casefold() keeps apart.
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", visible).upper().casefold())
