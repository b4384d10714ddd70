"""One handler per protocol: frames to the core and back."""
