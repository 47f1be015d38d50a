"""Storage on the node: device classes, scratch volumes for claims, and lasting ones through CSI."""

DRIVER = "lvm.drayard.io"
