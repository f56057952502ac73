apiVersion: batch/v1
kind: Job
metadata:
  name: sample-certs-startup-check
  annotations:
    helm.sh/hook: post-install
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  template:
    spec:
      restartPolicy: OnFailure
      containers:
        - name: check
          image: {{ .Values.image }}
          args: [check]
