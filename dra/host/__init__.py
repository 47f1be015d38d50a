"""The node itself. Every change to it passes through this package."""
