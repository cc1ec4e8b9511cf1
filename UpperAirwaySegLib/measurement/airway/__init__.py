"""The geometry of the pharyngeal lumen: its centreline, cross-sections and closures."""
