"""What runs in a worker process: building, launching, inspecting and timing."""
