"""The state folder: what drivers and jobs write to the shared disk."""
