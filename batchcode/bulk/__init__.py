"""Makes tasks from rows, globs and templates; writes result tables and reports."""
