"""From a rule file, its sheets and the command line to checked tables."""
