"""Images, meshes, plots and animations of results, all rendered without a display."""
