# An inference stack on two p5.48xlarge nodes, from the upstream charts.
#
#   shakedown run configs/h100-inference.yaml --cluster eks --deployer argocd --registry oci://HOST/PREFIX
#   shakedown run configs/h100-inference.yaml    # the same on simulated nodes
#
# EKS needs a registry that its nodes can pull from, and in practice a capacity reservation: see docs/clusters.md.
name: h100-inference

cluster:
  nodes:
    - {name: system, count: 2}
    - {name: gpu, count: 2, profile: h100}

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
  - name: prometheus-adapter
    namespace: monitoring
    chart: prometheus-adapter
    repo: https://prometheus-community.github.io/helm-charts
    version: 5.3.0
    values: [h100/values/prometheus-adapter.yaml]
    needs: [kube-prometheus-stack]

gate:
  hold: 60s
  gpus: {nodes: 2, perNode: 8, resource: nvidia.com/gpu}

steps:
  - name: gpus
    gpuProbe: {model: H100, minDriver: "570"}
  - name: chat
    namespace: shakedown-steps
    manifests: h100/workloads/vllm.yaml
    openai: {service: vllm, prompt: "What is the capital of France? /no_think", expect: Paris}

# The cells of the nightly.
matrix: {clusters: [local, eks]}
