"""Running plans in the caller's own process, on numpy or pyopencl arrays, with no checks and no worker."""
