"""Held requests, the controller's half: leading a sleeping model's Service to the proxy."""
