# Fits a line with data-parallel PyTorch on 16 GPUs, and fails unless the loss falls.
apiVersion: v1
kind: ConfigMap
metadata:
  name: train
data:
  train.py: |
    import os

    import torch

    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 1).cuda())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(200):
        inputs = torch.randn(1024, 64, device="cuda")
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(dim=1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"rank {torch.distributed.get_rank()}: loss {loss.item():.6f}")
    torch.distributed.destroy_process_group()
    raise SystemExit(0 if loss.item() < 0.01 else "the loss did not fall")
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: train
spec:
  mlPolicy:
    torch: {numProcPerNode: auto}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
              template:
                spec:
                  tolerations: [{key: nvidia.com/gpu, operator: Exists}]
                  containers:
                    - name: node
                      image: pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime
                      volumeMounts: [{name: code, mountPath: /code}, {name: shm, mountPath: /dev/shm}]
                  volumes: [{name: code, configMap: {name: train}}, {name: shm, emptyDir: {medium: Memory}}]
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: train
spec:
  runtimeRef: {kind: TrainingRuntime, name: train}
  trainer:
    numNodes: 2
    command: [torchrun, /code/train.py]
    resourcesPerNode:
      limits: {nvidia.com/gpu: 8}
