"""The way to an MQTT broker, and the source that reads points from one."""
