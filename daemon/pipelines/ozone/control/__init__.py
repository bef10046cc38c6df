"""Advice and closed-loop control of an ozone generator."""
