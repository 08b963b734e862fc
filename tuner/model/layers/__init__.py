"""Finding a model's convolutions and products, and what can be fused into each."""
