"""Comparing the results of two visits."""
