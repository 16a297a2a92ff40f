"""The only wait loop. docs/architecture.md describes its parts."""
