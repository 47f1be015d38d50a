"""Networks on the node: what is offered, what a claim may ask for, and how a pod gets it."""

DRIVER = "cni.dra.networking.x-k8s.io"
