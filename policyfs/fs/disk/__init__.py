"""The only way to the real files."""
