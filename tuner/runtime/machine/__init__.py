"""What a machine tells without an OpenCL call: its drivers, its sensors, and what was measured on it."""
