"""Reads a user's file as text, rows or media, and keeps media by hash."""
