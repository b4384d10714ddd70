"""OpenWire, the protocol of ActiveMQ's own clients: commands, their codec, and bodies."""
