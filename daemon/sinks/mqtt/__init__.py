"""From a result to the broker."""
