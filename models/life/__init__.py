"""From cycles to a forecast of remaining life."""
