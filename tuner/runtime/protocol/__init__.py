"""The values that the parent and a worker exchange, and the pure logic about them that both sides use."""
