"""Tongue fat from one T1-weighted image; start with ``measures.py``."""
