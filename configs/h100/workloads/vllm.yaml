# A small open model on one GPU. The pod downloads it when it starts.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  progressDeadlineSeconds: 1500
  selector:
    matchLabels: {app: vllm}
  template:
    metadata:
      labels: {app: vllm}
    spec:
      # The Service would set VLLM_PORT, which vLLM reads as a setting of its own.
      enableServiceLinks: false
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.11.0
          command: [vllm, serve, Qwen/Qwen3-0.6B, --max-model-len=4096]
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {httpGet: {path: /health, port: http}}
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts: [{name: shm, mountPath: /dev/shm}]
      volumes: [{name: shm, emptyDir: {medium: Memory}}]
---
apiVersion: v1
kind: Service
metadata:
  name: vllm
spec:
  selector: {app: vllm}
  ports: [{port: 80, targetPort: http}]
