# The registry that runs beside each `kind` cluster, on kind's network.
# This machine pushes to a loopback port, and pods pull from the container's own address.
image: registry:3.0.0
port: 5000
env:
  REGISTRY_STORAGE_DELETE_ENABLED: "true"
  REGISTRY_LOG_LEVEL: info
  OTEL_TRACES_EXPORTER: none
