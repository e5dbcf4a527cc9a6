"""What a mount shows of a git repository."""
