resources: [../../base]
patches:
  - target: {kind: Deployment, name: echo}
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/resources/requests
        value: {cpu: 500m, memory: 1Gi}
