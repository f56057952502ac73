image: registry.example.com/sample/node-labeler:1.0.0
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
