resources: [../../base]
replicas:
  - {name: echo, count: 4}
