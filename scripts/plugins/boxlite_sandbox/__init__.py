"""An example of a plugin that adds a sandbox: a BoxLite micro-VM for each command."""
