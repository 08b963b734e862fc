"""Before the first trial: choosing devices, and refusing a problem that no trial could pass."""
