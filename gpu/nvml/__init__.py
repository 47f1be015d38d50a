"""NVIDIA's management library, kept in a child process because it can hang and crash."""
