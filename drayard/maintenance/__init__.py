"""Taking devices out of service: the logic of `cordon`, `uncordon` and `drain`."""
