"""From a claim to a plan, in pure functions. Nothing here imports pyroute2."""
