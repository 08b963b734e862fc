"""The samplers, which choose the next point of a space, and the models that guide them."""
