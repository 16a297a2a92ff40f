"""Packs: the allocations that a driver keeps, what their workers report, and when to ask for more."""
