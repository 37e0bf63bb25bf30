"""One adapter per model protocol."""
