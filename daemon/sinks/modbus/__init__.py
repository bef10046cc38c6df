"""The read-only Modbus TCP server."""
