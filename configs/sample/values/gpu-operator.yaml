policy:
  dcgmExporter: {enabled: true}
  daemonsets:
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
