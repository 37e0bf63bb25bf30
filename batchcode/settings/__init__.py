"""The settings table, profiles and their merge."""
