//! A generated stack of charts in four levels.

use std::path::Path;

use serde_json::{Value, json};

use crate::{Result, write};

const LEVELS: usize = 4;

const TEMPLATE: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: { name: {{ .Release.Name }} }
spec:
  replicas: 1
  selector:
    matchLabels: { app: {{ .Chart.Name }} }
  template:
    metadata:
      labels: { app: {{ .Chart.Name }} }
    spec:
      containers:
        - name: main
          image: example.com/{{ .Chart.Name }}:{{ .Values.tag }}
          ports: [{containerPort: 8080}]
---
apiVersion: v1
kind: Service
metadata: { name: {{ .Release.Name }} }
spec:
  selector: { app: {{ .Chart.Name }} }
  ports: [{port: 80, targetPort: 8080}]
{{- range $index := until (int .Values.configMaps) }}
---
apiVersion: v1
kind: ConfigMap
metadata: { name: settings-{{ $index }} }
data: { tag: {{ $.Values.tag | quote }}, index: {{ $index | quote }} }
{{- end }}
";

pub fn component(index: usize) -> String {
    format!("app-{index}")
}

/// Writes the charts under `dir`, and returns their config. Each needs one chart of the level before.
pub fn generate(dir: &Path, charts: usize, config_maps: usize) -> Result<Value> {
    let width = charts.div_ceil(LEVELS);
    let mut components = Vec::new();
    for index in 0..charts {
        let name = component(index);
        let chart = format!("charts/{name}");
        let files = [
            ("Chart.yaml", format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n")),
            ("values.yaml", format!("tag: v1\nconfigMaps: {config_maps}\n")),
            ("templates/all.yaml", TEMPLATE.into()),
        ];
        files.into_iter().try_for_each(|(file, text)| write(&dir.join(&chart).join(file), text))?;
        let needs = Vec::from_iter(index.checked_sub(width).map(component));
        components.push(json!({"name": name, "chart": chart, "needs": needs}));
    }
    Ok(json!({"name": "stack", "components": components, "gate": {"hold": "1s"}}))
}
