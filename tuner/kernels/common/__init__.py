"""What several operations share. Nothing here imports an operation, or the engine in `product`."""
