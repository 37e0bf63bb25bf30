"""Provides the HTTP client, server-sent events, retries and rate limiting."""
