image: registry.example.com/sample/certs:1.0.0
replicas: 1
