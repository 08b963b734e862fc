"""The agent, a C program that runs OpenCL calls on another machine, and the host's side of it."""
