"""What makes OpenCL calls: the interface, pyopencl behind it, and what either backend builds and describes."""
