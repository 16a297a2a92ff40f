"""What earlier runs have left: jobs to adopt or to cancel, and files that are half-written."""
