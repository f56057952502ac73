image: registry.example.com/sample/trainer:1.0.0
replicas: 1
