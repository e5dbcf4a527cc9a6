"""What it takes to issue a permit. The import rules let only the gate import it."""


class Seal:
    pass


SEAL = Seal()
