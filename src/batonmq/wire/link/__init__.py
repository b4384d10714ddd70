"""Our own protocol, for replication, bridges and Spark. Each has its frames in a file here."""
