"""The terminal chat: a pure model that events update, and thin layers that draw it and act for it."""
