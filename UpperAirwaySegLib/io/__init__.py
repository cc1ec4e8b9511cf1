"""Reading and writing images, labels and tables."""
