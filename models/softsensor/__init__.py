"""From inputs and analyser readings to an estimate of the concentration."""
