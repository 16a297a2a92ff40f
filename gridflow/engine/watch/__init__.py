"""Gathers evidence on attempts that are in flight, and cancels their jobs."""
