"""The optional cluster process: a frame, and the features that plug into it."""
