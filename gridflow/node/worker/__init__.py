"""The worker: one process that spawns, times and measures statements, in an allocation or on this machine.

A node runs a copy of this package, where gridflow may be missing. So it imports only itself and the quick parts of the
standard library, and keeps to Python 3.9. `node/offer.py` writes what it reads, and `store/results.py` reads what it
writes.
"""
