"""The default network architecture, its landmark head and its losses."""
