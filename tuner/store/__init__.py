"""What a tuning folder keeps: the trial database and the tables."""
