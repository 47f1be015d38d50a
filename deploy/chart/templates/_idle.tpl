{{/* The variables `specs` and `annotations` of a workload: the new first, and then the old. */}}
{{- define "drayard.workloadSides" -}}
- name: specs
  expression: "[dyn(object.spec), dyn(oldObject.spec)]"
- name: annotations
  expression: "[object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})]"
{{- end }}

{{/* Whether an update changes nothing but the replicas and the annotation drayard.io/asleep. */}}
{{- define "drayard.onlyScales" -}}
variables.specs.all(side, side.all(key,
  key == "replicas" || variables.specs[0][?key] == variables.specs[1][?key]))
&& variables.annotations.all(side, side.all(key,
  key == "drayard.io/asleep" || variables.annotations[0][?key] == variables.annotations[1][?key]))
&& object.metadata.?labels == oldObject.metadata.?labels
&& object.metadata.?finalizers == oldObject.metadata.?finalizers
&& object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
{{- end }}
