"""Sets of cases: finding them in directories and tables, and the synthetic scan."""
