"""A web page of the cluster's devices, and the APIs behind it. `static/` is the page."""
