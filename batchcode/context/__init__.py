"""History as values. Nothing here does I/O."""
