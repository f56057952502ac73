apiVersion: apps/v1
kind: Deployment
metadata:
  name: sample-trainer
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: sample-trainer}
  template:
    metadata:
      labels: {app: sample-trainer}
    spec:
      containers:
        - name: controller
          image: {{ .Values.image }}
---
apiVersion: certs.sample.example/v1
kind: Certificate
metadata:
  name: sample-trainer
spec:
  dnsNames: [sample-trainer.{{ .Release.Namespace }}.svc]
---
# Each render makes another token, which parity sets aside.
apiVersion: v1
kind: Secret
metadata:
  name: sample-trainer-token
data:
  token: {{ randAlphaNum 24 | b64enc | quote }}
