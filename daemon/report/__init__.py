"""The report on a laboratory's cells: one HTML file that needs nothing else."""
