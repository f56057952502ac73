apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpu-operator
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: gpu-operator}
  template:
    metadata:
      labels: {app: gpu-operator}
    spec:
      containers:
        - name: operator
          image: {{ .Values.image }}
