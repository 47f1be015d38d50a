{{- $classes := include "drayard.deviceClasses" . | fromYaml }}
{{- range $name, $_ := .Values.deviceClasses.config }}
{{- if not (hasKey $classes $name) }}
{{- fail (printf "deviceClasses.config: there is no class %s; the classes are %s" $name (keys $classes | sortAlpha | join ", ")) }}
{{- end }}
{{- end }}
{{- range $name, $class := $classes }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ $name }}
  labels: {{- include "drayard.labels" $ | nindent 4 }}
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == {{ quote $class.driver }}
          {{- range $key := keys $class.attributes | sortAlpha }}
          && device.attributes[{{ quote $class.driver }}].{{ $key }} == {{ get $class.attributes $key | toJson }}
          {{- end }}
          {{- range $key, $value := $class.unless }}
          && device.attributes[{{ quote $class.driver }}].?{{ $key }}.orValue("") != {{ toJson $value }}
          {{- end }}
          {{- with $class.when }}
          && device.attributes[{{ quote $class.driver }}].?{{ . }}.orValue(false)
          {{- end }}
  {{- with $class.extendedResourceName }}
  extendedResourceName: {{ . }}
  {{- end }}
  {{- with concat ($class.config | default list) (get $.Values.deviceClasses.config $name | default list) }}
  config: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
