"""STOMP 1.0 to 1.2, with the headers that ActiveMQ applications use."""
