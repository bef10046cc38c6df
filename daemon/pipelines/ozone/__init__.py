"""The ozone pipeline: readings in, estimates and new models out."""
