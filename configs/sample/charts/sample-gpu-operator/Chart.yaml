apiVersion: v2
name: sample-gpu-operator
description: A sample in the shape of NVIDIA's GPU operator, with a ClusterPolicy
version: 1.0.0
