"""Self-contained HTML reports, and the page layout that other packages extend."""
