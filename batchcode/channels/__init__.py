"""Talks to messaging services, and keeps the outbox of what is to be sent to them."""
