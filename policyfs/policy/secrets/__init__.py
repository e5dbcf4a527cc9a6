"""What a secret looks like, and how a file is shown without its secrets."""
