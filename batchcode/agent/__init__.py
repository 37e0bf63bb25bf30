"""One run of one agent: its loop, model client, compaction, tools and budget."""
