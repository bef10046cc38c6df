"""Where messages and alarms go."""
