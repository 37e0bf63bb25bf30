"""Notes that runs leave for later runs, and the search over them."""
