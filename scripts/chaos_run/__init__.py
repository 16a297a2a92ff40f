"""The chaos run: statements go through a real scheduler while everything around them is made to fail."""
