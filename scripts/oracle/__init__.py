"""Generated histories that test "interrupted equals uninterrupted". Nothing here imports gridflow's internals."""
