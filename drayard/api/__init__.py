"""The custom resources of the group drayard.io."""
