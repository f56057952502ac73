apiVersion: apps/v1
kind: Deployment
metadata:
  name: sample-certs-webhook
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: sample-certs-webhook}
  template:
    metadata:
      labels: {app: sample-certs-webhook}
    spec:
      containers:
        - name: webhook
          image: {{ .Values.image }}
          ports:
            - {name: https, containerPort: 8443}
---
apiVersion: v1
kind: Service
metadata:
  name: sample-certs-webhook
spec:
  selector: {app: sample-certs-webhook}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: sample-certs
webhooks:
  - name: validate.certs.sample.example
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig:
      service: {name: sample-certs-webhook, namespace: {{ .Release.Namespace }}, path: /validate}
    rules:
      - {apiGroups: [certs.sample.example], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [certificates]}
