"""This is the one door: every way in starts, follows, resumes, cancels and deletes work through it."""
