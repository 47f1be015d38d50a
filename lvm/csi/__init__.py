"""The CSI driver `topolvm.io` on the node, by which pods get PVCs and inline volumes."""
