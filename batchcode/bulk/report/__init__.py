"""Shows a batch, a comparison or an evolution as one self-contained page."""
