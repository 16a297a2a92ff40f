"""Generated rule files and their histories, which test that an incremental run equals a clean one."""
