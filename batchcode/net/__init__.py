"""HTTP, server-sent events, retry and rate control."""
