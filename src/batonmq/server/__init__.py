"""Wires a broker together: listeners, the commit loop, signals."""
