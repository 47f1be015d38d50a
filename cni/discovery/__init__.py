"""What the node has, and which of it is offered."""
