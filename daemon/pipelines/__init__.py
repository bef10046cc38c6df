"""From readings to messages and alarms: one package for each kind of thing that is watched."""
