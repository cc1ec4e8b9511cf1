"""The 3D Slicer interface. Names in this package use Slicer's camelCase."""
