"""Rule files: reading, planning, running and resuming them. docs/rule-files.md describes the format."""
