"""The rules that give a path its level by name."""
