# The Amazon Linux 2023 image comes with both. Turn them on for an Ubuntu image.
driver:
  enabled: false
toolkit:
  enabled: false

dcgmExporter:
  serviceMonitor:
    enabled: true
    # Keeps the labels of the pod that uses a GPU, in place of the exporter's own.
    honorLabels: true
