apiVersion: nvidia.com/v1
kind: ClusterPolicy
metadata:
  name: cluster-policy
spec:
  {{- toYaml .Values.policy | nindent 2 }}
