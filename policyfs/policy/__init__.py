"""What may happen to a path. `gate.py` decides; the other modules inform it."""
