"""The one path from an image to a result. Every interface calls it; start with ``api.py``."""
