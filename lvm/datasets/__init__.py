"""The node's half of Datasets. An agent imports it only once the node has a copy."""
