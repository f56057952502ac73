grafana:
  enabled: false
alertmanager:
  enabled: false

prometheusOperator:
  admissionWebhooks:
    # The default is a pair of hook Jobs, which each deployer runs in its own way.
    certManager:
      enabled: true

prometheus:
  prometheusSpec:
    # Scrape every release's ServiceMonitors, the DCGM exporter's among them.
    serviceMonitorSelectorNilUsesHelmValues: false

# EKS does not expose its control plane.
kubeControllerManager:
  enabled: false
kubeEtcd:
  enabled: false
kubeScheduler:
  enabled: false
