# Only the application controller, the repo server and Redis take part in a sync.
dex:
  enabled: false
notifications:
  enabled: false
server:
  replicas: 0
applicationSet:
  replicas: 0
