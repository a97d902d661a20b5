"""The configuration file: its schema, its device tables and its loader."""
