"""Users' own kernels, as the same types that the built-in ones are."""
