"""Sends the jobs of a cgat-core pipeline through gridflow, with no edit to the pipeline."""
