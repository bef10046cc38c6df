"""Learners that know no battery and no generator."""
