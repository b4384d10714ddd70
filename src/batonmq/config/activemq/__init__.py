"""Reads ActiveMQ Classic's `activemq.xml` and Artemis's `broker.xml` as the TOML's tables."""
