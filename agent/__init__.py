"""The node process: config, wiring, metrics and probes."""
