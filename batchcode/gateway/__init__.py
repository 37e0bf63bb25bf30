"""Serves messaging chats and runs scheduled jobs, in a resident process or one tick at a time."""
