"""AMQP 1.0: its type system, frames and message format."""
