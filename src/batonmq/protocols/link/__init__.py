"""The link protocol on a client port: a login, then one service."""
