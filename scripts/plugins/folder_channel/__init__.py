"""An example of a plugin that adds a channel."""
