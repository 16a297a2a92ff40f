"""Backends do the input and output: they submit, poll, cancel and find jobs."""
