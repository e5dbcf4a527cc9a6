"""A set that forgets its oldest members, so that memory does not grow with a run."""


class Recent:
    """It holds hashes. Whatever it forgets only gets recorded once more."""

    __slots__ = ("_limit", "_new", "_old")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._new: set[int] = set()
        self._old: set[int] = set()

    def add(self, member: int) -> None:
        if len(self._new) >= self._limit:
            self._old, self._new = self._new, set()
        self._new.add(member)

    def take(self, member: int) -> bool:
        for members in (self._new, self._old):
            if member in members:
                members.remove(member)
                return True
        return False
