# For `drayard flavor list --region`, not for kubectl.
apiVersion: region.unikorn-cloud.org/v1alpha1
kind: Region
metadata:
  name: example
spec:
  provider: openstack
  openstack:
    compute:
      flavors:
        policy: IncludeAll
        include:
          - id: "201"
            baremetal: true
            gpu: {vendor: AMD, model: MI250, memory: 64Gi, count: 8}
        exclude:
          - id: "102"
