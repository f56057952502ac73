# The base of every `kind` cluster. Shakedown adds a node list from `cluster.controlPlanes` and `cluster.nodes`.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking:
  apiServerAddress: 127.0.0.1
kubeadmConfigPatches:
  # A stack pulls many images at once.
  - |
    kind: KubeletConfiguration
    serializeImagePulls: false
