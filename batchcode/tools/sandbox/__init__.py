"""OS sandboxes for exec_command: one policy, and a module for each backend that can enforce it."""
