"""Cells that are known from a cycler's export files."""
