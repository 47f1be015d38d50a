"""All that is not the node process: the command line, the console and the controller."""
