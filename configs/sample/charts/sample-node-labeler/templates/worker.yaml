apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sample-node-labeler
spec:
  selector:
    matchLabels: {app: sample-node-labeler}
  template:
    metadata:
      labels: {app: sample-node-labeler}
    spec:
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: worker
          image: {{ .Values.image }}
