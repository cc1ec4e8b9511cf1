"""The data types that every other package shares. It reads no file and runs no network."""
