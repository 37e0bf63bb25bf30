"""Sessions, batch records and their locks on disk."""
