"""Loading the networks, and running them on scans and series."""
