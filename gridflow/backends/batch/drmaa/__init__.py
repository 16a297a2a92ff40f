"""Jobs through a DRMAA library, which runs in a child process so that its crashes and hangs are survived."""
