"""Makes private copies of a git repository, and brings their changes back to it."""
