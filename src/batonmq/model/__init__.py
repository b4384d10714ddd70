"""Messages, destinations, selectors and URIs."""
