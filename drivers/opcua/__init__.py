"""OPC UA as a source. Only `source` may be imported on the event loop: the rest brings in asyncua, which is slow."""
