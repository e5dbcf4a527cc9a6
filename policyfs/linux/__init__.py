"""System calls, the mount table and path walking, for every layer."""
