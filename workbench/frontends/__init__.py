"""Turns what the user brings into a `Program`."""
