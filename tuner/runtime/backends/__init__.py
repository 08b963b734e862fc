"""What makes OpenCL calls: the interface, pyopencl behind it, and the programs that either builds."""
