"""Looking after an installation: install, self-check and doctor."""
