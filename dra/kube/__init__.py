"""The API server: a small typed client, watches and events."""
