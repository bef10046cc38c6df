"""Cycle accounting: samples become runs, runs become discharges, and discharges are judged against each other."""
