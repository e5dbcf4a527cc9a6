"""The files that the kernel knows, kept in step with the host."""
