image: registry.example.com/sample/gpu-operator:1.0.0
replicas: 1
policy:
  driver: {enabled: true}
  toolkit: {enabled: true}
  devicePlugin: {enabled: true}
  gfd: {enabled: true}
  dcgm: {enabled: false}
  dcgmExporter: {enabled: false}
  migManager: {enabled: false}
  nodeStatusExporter: {enabled: false}
