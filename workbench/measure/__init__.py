"""Latency and error per op, and finding out why a conversion is wrong."""
