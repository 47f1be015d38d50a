"""The driver kit: all that a DRA driver needs, knowing no kind of hardware."""
