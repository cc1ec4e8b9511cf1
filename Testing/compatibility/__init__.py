"""Backward compatibility tests. They use only documented names, and never match message text."""
