"""The programs that are timed. Each runs in a folder of its own; those of the peers never import gridflow."""
