"""What a model can call, one module per tool family."""
