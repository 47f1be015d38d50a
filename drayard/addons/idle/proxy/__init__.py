"""Held requests, the proxy's half: waking a model, and passing on what waited for it."""
