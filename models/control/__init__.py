"""From an estimate of the concentration to setpoints."""
