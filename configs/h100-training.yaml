# A training stack on two p5.48xlarge nodes, from the upstream charts.
#
#   shakedown run configs/h100-training.yaml --cluster eks --deployer argocd --registry oci://HOST/PREFIX
#   shakedown run configs/h100-training.yaml --env rehearsal    # the same on simulated nodes
#
# EKS needs a registry that its nodes can pull from, and in practice a capacity reservation: see docs/clusters.md.
name: h100-training

cluster:
  nodes:
    - {name: system, count: 2}
    - {name: gpu, count: 2, profile: h100}

# Flux adds `+<digest>` to a chart's version, and kubeflow-trainer 2.1.0 puts that version in a label, where `+` is invalid.
deployers: [helmfile, argocd]

components:
  - name: cert-manager
    chart: cert-manager
    repo: https://charts.jetstack.io
    version: v1.17.2
    values: [h100/values/cert-manager.yaml]
  - name: kube-prometheus-stack
    namespace: monitoring
    chart: kube-prometheus-stack
    repo: https://prometheus-community.github.io/helm-charts
    version: 82.8.0
    values: [h100/values/kube-prometheus-stack.yaml]
    needs: [cert-manager]
  - name: gpu-operator
    chart: gpu-operator
    repo: https://helm.ngc.nvidia.com/nvidia
    version: v26.3.3
    values: [h100/values/gpu-operator.yaml]
    needs: [kube-prometheus-stack]
  - name: nvidia-dra-driver-gpu
    namespace: nvidia-dra-driver
    chart: nvidia-dra-driver-gpu
    repo: https://helm.ngc.nvidia.com/nvidia
    version: 25.12.0
    values: [h100/values/nvidia-dra-driver-gpu.yaml]
    needs: [gpu-operator]
  - name: kubeflow-trainer
    namespace: kubeflow
    chart: oci://ghcr.io/kubeflow/charts/kubeflow-trainer
    version: 2.1.0
    needs: [gpu-operator]

gate:
  hold: 60s
  gpus: {nodes: 2, perNode: 8, resource: nvidia.com/gpu}

vars:
  NCCL_IMAGE: public.ecr.aws/hpc-cloud/nccl-tests:cuda12.8.1-efa1.43.2-ofiv1.16.3-ncclv2.27.7-1-testsv2.16.9
  EFA_DEVICES: "32"
environments:
  # The EFA plugin comes with an EKS cluster, not with the stack, so simulated nodes offer no EFA devices.
  rehearsal: {vars: {EFA_DEVICES: "0"}}

steps:
  - name: gpus
    gpuProbe: {model: H100, minDriver: "570"}
  - name: nvlink
    nccl: {image: "${NCCL_IMAGE}", minBusBandwidth: 300}
  - name: efa
    namespace: shakedown-steps
    manifests: h100/workloads/all-reduce.yaml
    nccl: {minBusBandwidth: 300}
  - name: train
    namespace: shakedown-steps
    manifests: h100/workloads/train.yaml

budget: {steps: 45m}

# The cells of the nightly.
matrix:
  clusters: [local, eks]
  environments: ["", rehearsal]
  exclude:
    - {cluster: eks, environment: rehearsal, reason: it is for simulated nodes}
    - {cluster: local, environment: "", reason: simulated nodes have no EFA devices}
    - {cluster: kind, environment: "", reason: simulated nodes have no EFA devices}
