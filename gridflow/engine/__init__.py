"""The only wait loop. docs/developers/architecture.md describes its parts."""
