{{- /* Renders this chart's own templates once for each set of values. See batch.rs. */ -}}
{{- $batch := "@BATCH@" | b64dec | mustFromJson }}

{{- /* Helm has merged the first set itself. Ours must be the same, or the others cannot be trusted. */ -}}
{{- $merged := dict }}
{{- range $key := $batch.keys }}
  {{- if hasKey $.Values $key }}{{ $_ := set $merged $key (index $.Values $key) }}{{ end }}
{{- end }}
{{- if not (deepEqual $merged (first $batch.sets)) }}{{ fail "@UNFIT@" }}{{ end }}

{{- $seen := dict }}
{{- $firstCrds := "" }}
{{- $otherCrds := list }}
{{- range $index, $set := $batch.sets }}
  {{- $values := deepCopy $.Values }}
  {{- range $key := $batch.keys }}{{ $_ := unset $values $key }}{{ end }}
  {{- range $key, $value := $set }}{{ $_ := set $values $key $value }}{{ end }}
  {{- $context := omit $ "Values" }}
  {{- $_ := set $context "Values" $values }}
  {{- $_ := set $context "Release" (deepCopy $.Release) }}
  {{- $crds := "" }}
  {{- range $file := $batch.templates }}
    {{- $name := print $.Template.BasePath "/" $file }}
    {{- $_ := set $context "Template" (dict "Name" $name "BasePath" $.Template.BasePath) }}
    {{- $text := include $name $context }}
    {{- if contains "CustomResourceDefinition" $text }}{{ $crds = print $crds $text | sha256sum }}{{ end }}
    {{- /* Helm parses what is printed, as it would in a render of its own. */ -}}
    {{- if not (or (hasSuffix "NOTES.txt" $file) (hasKey $seen $text)) }}
      {{- $_ := set $seen $text true }}
      {{- print "\n---\n" (trim $text) }}
    {{- end }}
  {{- end }}
  {{- if eq $index 0 }}{{ $firstCrds = $crds }}{{ end }}
  {{- if ne $crds $firstCrds }}{{ $otherCrds = append $otherCrds $index }}{{ end }}
{{- end }}
---
@RESULT@{{ toJson $otherCrds }}
