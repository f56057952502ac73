# Objects that pass. Each situation starts from some of them and changes a few fields.
app:
  apiVersion: argoproj.io/v1alpha1
  kind: Application
  metadata: {name: app, namespace: argocd}
  spec:
    source: &source {repoURL: "https://git.example/stack.git", path: app, targetRevision: main}
    destination: &destination {server: "https://kubernetes.default.svc", namespace: ns}
    syncPolicy: {automated: {}}
  status:
    health: {status: Healthy}
    sync: {status: Synced, revision: aaaaaaa1, comparedTo: {source: *source, destination: *destination}}
    operationState: {phase: Succeeded, syncResult: {revision: aaaaaaa1, source: *source}}
    resources: [{group: apps, kind: Deployment, namespace: ns, name: web, status: Synced}]
source:
  apiVersion: source.toolkit.fluxcd.io/v1
  kind: OCIRepository
  metadata: {name: source, namespace: flux, generation: 1}
  spec: {url: "oci://registry.example/stack", ref: {tag: run}}
  status:
    observedGeneration: 1
    artifact: {revision: "run@sha256:aaaaaaa1"}
    conditions: &ready [{type: Ready, status: "True", observedGeneration: 1}]
kustomization:
  apiVersion: kustomize.toolkit.fluxcd.io/v1
  kind: Kustomization
  metadata: {name: stack, namespace: flux, generation: 1}
  spec: {sourceRef: {kind: OCIRepository, name: source}}
  status:
    observedGeneration: 1
    lastAppliedRevision: run@sha256:aaaaaaa1
    lastAttemptedRevision: run@sha256:aaaaaaa1
    conditions: *ready
release:
  apiVersion: helm.toolkit.fluxcd.io/v2
  kind: HelmRelease
  metadata: {name: release, namespace: flux, generation: 1}
  spec: {chartRef: {kind: OCIRepository, name: source}}
  status:
    observedGeneration: 1
    lastAttemptedRevisionDigest: sha256:aaaaaaa1
    history: [{status: deployed, chartVersion: 1.0.0+aaaaaaa1}]
    conditions: *ready
deployment:
  apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web, namespace: ns, uid: web, generation: 1, annotations: &first {deployment.kubernetes.io/revision: "1"}}
  spec: {replicas: 1}
  status: {observedGeneration: 1, replicas: 1, updatedReplicas: 1, availableReplicas: 1}
replicaSet:
  apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: web-1
    namespace: ns
    uid: web-1
    annotations: *first
    ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: web, controller: true}]
  spec: {replicas: 1}
pod:
  apiVersion: v1
  kind: Pod
  metadata:
    name: pod
    namespace: ns
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-1, uid: web-1, controller: true}]
  spec: {nodeName: gpu}
  status: {phase: Running, conditions: *ready}
statefulSet:
  apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: db, namespace: ns, generation: 1}
  spec: {replicas: 3}
  status: {observedGeneration: 1, replicas: 3, readyReplicas: 3, updatedReplicas: 3}
plugin:
  apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: plugin, namespace: ns, uid: plugin, generation: 1}
  spec:
    template:
      spec:
        containers: [{image: "registry.example/k8s-device-plugin:1"}]
        tolerations: [{key: nvidia.com/gpu, operator: Exists}]
  status: {observedGeneration: 1, desiredNumberScheduled: 1, numberReady: 1, numberAvailable: 1, updatedNumberScheduled: 1}
job:
  apiVersion: batch/v1
  kind: Job
  metadata: {name: setup, namespace: ns, uid: setup}
  status: {conditions: [{type: Complete, status: "True"}]}
node:
  apiVersion: v1
  kind: Node
  metadata: {name: gpu, labels: {nvidia.com/gpu.present: "true"}}
  spec: {taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]}
  status: {allocatable: {nvidia.com/gpu: "2"}, conditions: *ready, nodeInfo: {bootID: first}}
slice:
  apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  metadata: {name: slice}
  spec:
    driver: gpu.nvidia.com
    nodeName: gpu
    pool: {name: gpu, generation: 1, resourceSliceCount: 1}
    devices: [{name: gpu-0}, {name: gpu-1}]
policy:
  apiVersion: nvidia.com/v1
  kind: ClusterPolicy
  metadata: {name: policy, uid: policy}
  spec: {devicePlugin: {enabled: false}}
  status: {state: ready, conditions: [{type: Ready, status: "True", reason: Reconciled}]}
claim:
  apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: data, namespace: ns}
  spec: {storageClassName: late}
  status: {phase: Bound}
class:
  apiVersion: storage.k8s.io/v1
  kind: StorageClass
  metadata: {name: late}
  volumeBindingMode: WaitForFirstConsumer
webhook:
  apiVersion: admissionregistration.k8s.io/v1
  kind: MutatingWebhookConfiguration
  metadata: {name: hook}
  webhooks: [{name: hook.example, clientConfig: {service: {namespace: ns, name: hook}}}]
endpoints:
  apiVersion: discovery.k8s.io/v1
  kind: EndpointSlice
  metadata: {name: hook-1, namespace: ns, labels: {kubernetes.io/service-name: hook}}
  endpoints: [{conditions: {ready: true}}]
custom:
  apiVersion: example.com/v1
  kind: Queue
  metadata: {name: queue, namespace: ns, generation: 2}
  status: {observedGeneration: 2, conditions: [{type: Ready, status: "True"}]}
