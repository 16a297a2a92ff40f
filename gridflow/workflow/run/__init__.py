"""Running a plan, and recording what it made."""
