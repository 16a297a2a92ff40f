"""The benchmark: gridflow beside its floors and its peers, on one testbed and the same work."""
