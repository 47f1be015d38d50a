"""Objects in the form that TopoLVM leaves behind."""


def persistent_volume(name, node, handle, size, *, domain="topolvm.io", **spec):
    on_node = {"key": f"topology.{domain}/node", "operator": "In", "values": [node]}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {
            "name": name,
            "annotations": {"pv.kubernetes.io/provisioned-by": domain},
            "finalizers": ["external-provisioner.volume.kubernetes.io/finalizer"],
        },
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": size},
            "persistentVolumeReclaimPolicy": "Delete",
            "csi": {
                "driver": domain,
                "fsType": "xfs",
                "volumeHandle": handle,
                "volumeAttributes": {
                    "storage.kubernetes.io/csiProvisionerIdentity": f"1700000000000-1-{domain}"
                },
            },
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
            **spec,
        },
    }
