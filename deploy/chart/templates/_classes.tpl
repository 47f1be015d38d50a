{{/*
The DeviceClasses of the drivers that are on, by name. `oneSlice` marks those whose devices on a
node all share one slice. `unless` leaves out devices that have such an attribute, and `when` asks
for one that an agent of an earlier version does not publish.
*/}}
{{- define "drayard.deviceClasses" -}}
{{- if .Values.drivers.network }}
cni.networking.x-k8s.io: {driver: cni.dra.networking.x-k8s.io, attributes: {type: nic}, unless: {driver: vfio-pci}}
movable-nic.drayard.io: {driver: cni.dra.networking.x-k8s.io, attributes: {type: nic, movable: true}, unless: {driver: vfio-pci}}
vfio-nic.drayard.io:
  driver: cni.dra.networking.x-k8s.io
  attributes: {type: nic}
  when: vfio
{{- range list "sriov" "network" "vlan" "vxlan" }}
{{ . }}.drayard.io: {driver: cni.dra.networking.x-k8s.io, attributes: {type: {{ . }}}}
{{- end }}
{{- end }}
{{- if .Values.drivers.storage }}
lvm.drayard.io: {driver: lvm.drayard.io, attributes: {type: volume-group}}
dataset.drayard.io: {driver: lvm.drayard.io, attributes: {type: dataset}}
{{- end }}
{{- if .Values.drivers.gpu }}
gpu.drayard.io: {driver: gpu.drayard.io, attributes: {type: gpu}, unless: {kernelDriver: vfio-pci}, oneSlice: true}
vfio-gpu.drayard.io:
  driver: gpu.drayard.io
  attributes: {}
  when: vfio
  oneSlice: true
  config:
    - opaque:
        driver: gpu.drayard.io
        parameters: {apiVersion: gpu.drayard.io/v1alpha1, kind: Gpu, vfio: true}
gpu-partition.drayard.io: {driver: gpu.drayard.io, attributes: {type: partition}, unless: {kernelDriver: vfio-pci}, oneSlice: true}
shared-gpu.drayard.io: {driver: gpu.drayard.io, attributes: {type: shared-gpu}}
{{- range $vendor, $resource := .Values.deviceClasses.extendedResourceName }}
{{ $vendor }}.gpu.drayard.io:
  driver: gpu.drayard.io
  attributes: {type: gpu, vendor: {{ $vendor }}}
  unless: {kernelDriver: vfio-pci}
  oneSlice: true
  extendedResourceName: {{ $resource }}
{{- end }}
{{- end }}
{{- end }}
