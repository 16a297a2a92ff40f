"""Batch schedulers, reached through their commands or through DRMAA."""
