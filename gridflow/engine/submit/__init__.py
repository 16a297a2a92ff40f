"""From waiting tasks to submissions that a backend has accepted."""
