"""Printing text that came from file names or from other programs."""

import sys


def printable(text: str) -> str:
    """Escapes whatever a terminal would act on or not show."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else _escaped(each) for each in text)


def _escaped(character: str) -> str:
    if 0xDC80 <= ord(character) <= 0xDCFF:  # a byte that is not UTF-8
        return f"\\x{ord(character) - 0xDC00:02x}"
    return ascii(character)[1:-1]


def tell(message: str) -> None:
    """One line for the owner."""
    print(f"policyfs: {printable(message)}", file=sys.stderr, flush=True)
