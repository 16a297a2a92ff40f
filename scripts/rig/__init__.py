"""What the benchmark and the chaos run share: the testbed, its queues, and wrappers for its commands."""
