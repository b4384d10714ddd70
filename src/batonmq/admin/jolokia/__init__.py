"""Jolokia: the HTTP protocol through which monitoring reads ActiveMQ's MBeans."""
