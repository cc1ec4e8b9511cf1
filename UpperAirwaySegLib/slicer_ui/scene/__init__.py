"""Images, levels and results as MRML nodes. Nothing in this package imports qt."""
