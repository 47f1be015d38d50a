{{- $setting := toString .Values.policies.guardScheduler }}
{{- if or (eq $setting "true") (and (eq $setting "auto") (semverCompare "<1.35.0-0" .Capabilities.KubeVersion.Version)) }}
{{- /*
With DRAConsumableCapacity on, the scheduler of 1.34 crashes on a request that takes more devices
than one slice holds. A node's GPUs share one slice, so their classes are safe; the rest are not.
*/}}
{{- $classes := list }}
{{- range $name, $class := include "drayard.deviceClasses" . | fromYaml }}
{{- if not $class.oneSlice }}{{ $classes = append $classes $name }}{{ end }}
{{- end }}
{{ include "drayard.policy" (dict "root" . "name" "scheduler-guard") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceclaims, resourceclaimtemplates]
        operations: [CREATE]
  variables:
    - name: requests
      expression: >-
        (request.kind.kind == "ResourceClaim" ? dyn(object).?spec : dyn(object).?spec.?spec)
        .?devices.?requests.orValue([])
    # Where a claim has no requests, the field is null and not absent.
    - name: unsafe
      expression: >-
        (type(variables.requests) == list ? variables.requests : [])
        .filter(r, (has(r.exactly) ? [r.exactly] : r.?firstAvailable.orValue([])).exists(ask,
          ask.deviceClassName in {{ toJson $classes }}
          && (ask.?count.orValue(1) > 1 || ask.?allocationMode.orValue("") == "All")))
  validations:
    - expression: size(variables.unsafe) == 0
      messageExpression: >-
        "request '" + string(variables.unsafe[0].name) + "': a count above 1 or allocationMode All can crash
        the scheduler of Kubernetes 1.34; write one request for each device, under a distinctAttribute constraint"
{{- end }}
