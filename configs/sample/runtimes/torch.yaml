apiVersion: trainer.sample.example/v1
kind: Runtime
metadata:
  name: torch-distributed
spec:
  image: registry.example.com/sample/torch:1.0.0
  nodes: 2
  gpusPerNode: 8
