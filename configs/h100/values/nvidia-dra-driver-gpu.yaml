# The driver is the node image's. Use /run/nvidia/driver when the GPU operator installs it.
nvidiaDriverRoot: /

# The device plugin hands out the GPUs, and two allocators would clash. This driver adds compute domains.
resources:
  gpus:
    enabled: false

controller:
  # The chart asks for a control-plane node, and EKS has none to schedule on.
  affinity: null

kubeletPlugin:
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
