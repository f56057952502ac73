# yaml-language-server: $schema=shakedown.schema.json
#
# A small stack with the shape of a real H100 training platform. Its charts are samples: their images do not exist,
# so it runs on simulated nodes only, and needs no network.
name: h100-sample

cluster:
  type: local
  nodes:
    - {name: system, count: 2}
    - {name: gpu, count: 2, profile: h100}

deployers: [helmfile, argocd, flux]

components:
  - {name: sample-certs, namespace: certs, chart: sample/charts/sample-certs}
  - {name: sample-node-labeler, namespace: node-labeler, chart: sample/charts/sample-node-labeler}
  - name: sample-gpu-operator
    namespace: gpu-operator
    chart: sample/charts/sample-gpu-operator
    values: [sample/values/gpu-operator.yaml]
    needs: [sample-certs, sample-node-labeler]
  - name: sample-trainer
    namespace: trainer
    chart: sample/charts/sample-trainer
    needs: [sample-gpu-operator]
  - name: sample-runtimes
    namespace: training
    manifests: sample/runtimes
    needs: [sample-trainer]

gate:
  hold: 2s # The default is 30s; real GPU nodes need minutes.
  gpus: {nodes: 2, perNode: 8}
  checks:
    - {name: runtime-uses-every-gpu, resource: runtimes.trainer.sample.example, pass: .spec.gpusPerNode == 8}
