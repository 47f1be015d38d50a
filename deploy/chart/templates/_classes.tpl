{{/*
The DeviceClasses of the drivers that are on, by name. `oneSlice` marks those whose devices on a
node all share one slice.
*/}}
{{- define "drayard.deviceClasses" -}}
{{- if .Values.drivers.network }}
cni.networking.x-k8s.io: {driver: cni.dra.networking.x-k8s.io, attributes: {type: nic}}
movable-nic.drayard.io: {driver: cni.dra.networking.x-k8s.io, attributes: {type: nic, movable: true}}
{{- range list "sriov" "network" "vlan" "vxlan" }}
{{ . }}.drayard.io: {driver: cni.dra.networking.x-k8s.io, attributes: {type: {{ . }}}}
{{- end }}
{{- end }}
{{- if .Values.drivers.storage }}
lvm.drayard.io: {driver: lvm.drayard.io, attributes: {type: volume-group}}
{{- end }}
{{- if .Values.drivers.gpu }}
gpu.drayard.io: {driver: gpu.drayard.io, attributes: {type: gpu}, oneSlice: true}
gpu-partition.drayard.io: {driver: gpu.drayard.io, attributes: {type: partition}, oneSlice: true}
shared-gpu.drayard.io: {driver: gpu.drayard.io, attributes: {type: shared-gpu}}
{{- range $vendor, $resource := .Values.deviceClasses.extendedResourceName }}
{{ $vendor }}.gpu.drayard.io:
  driver: gpu.drayard.io
  attributes: {type: gpu, vendor: {{ $vendor }}}
  oneSlice: true
  extendedResourceName: {{ $resource }}
{{- end }}
{{- end }}
{{- end }}
