"""The way to an MQTT broker."""
