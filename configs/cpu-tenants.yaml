# yaml-language-server: $schema=shakedown.schema.json
#
# One base, and an overlay for each environment. To prove that they run the same revision and differ only in their patches:
#
#   shakedown run configs/cpu-tenants.yaml --env dev --out dev
#   shakedown run configs/cpu-tenants.yaml --env prod --out prod
#   shakedown diff dev prod
name: tenants

components:
  - {name: echo, namespace: "${TENANT}", manifests: "tenants/overlays/${TENANT}"}

vars:
  REVISION: 1.4.0

gate:
  hold: 1s
  checks:
    - name: revision
      resource: deployments
      namespace: ${TENANT}
      pass: .spec.template.spec.containers[0].image | endswith(":${REVISION}")

environments:
  dev:
    vars: {TENANT: tenant-dev}
    checks:
      - {name: four-replicas, resource: deployments, namespace: tenant-dev, pass: .status.readyReplicas == 4}
  prod:
    vars: {TENANT: tenant-prod}
    checks:
      - name: larger-requests
        resource: deployments
        namespace: tenant-prod
        pass: .spec.template.spec.containers[0].resources.requests.memory == "1Gi"
