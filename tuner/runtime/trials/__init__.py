"""Running a trial from the parent's side: building, checking, timing, and recovering from a failure."""
