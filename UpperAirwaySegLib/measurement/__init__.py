"""Volumes, airway calibre and tongue fat, computed from masks. No network runs here."""
