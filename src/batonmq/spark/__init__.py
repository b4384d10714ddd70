"""The data sources and the jobs. Nothing outside this package imports PySpark."""
