"""The server behind `gridflow serve`. This module itself needs none of the `web` extra."""
