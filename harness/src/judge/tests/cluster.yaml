# Situations, model-labelled, in the form that deployers.yaml describes.
nothing at all:
  objects: []
  gives: pending Objects Missing
only what every cluster has:
  objects: [custom: {apiVersion: v1, kind: Service, metadata: {namespace: default, name: kubernetes}}]
  gives: pending Objects Missing
an expected object is absent:
  scope: {Expected: [{id: {group: apps, kind: Deployment, namespace: ns, name: api}, component: api}]}
  objects: [deployment: {}]
  gives: pending Deployment/api Missing
  says: component api
what is not expected does not count:
  scope: {Expected: [id: {group: apps, kind: Deployment, namespace: ns, name: web}]}
  objects: [deployment: {}, job: {status: null}]
  gives: pass
a deadline that an earlier generation passed:
  objects: [deployment: {metadata: {generation: 2}, status: {conditions: [{type: Progressing, reason: ProgressDeadlineExceeded}]}}]
  gives: pending Deployment/web NotObserved
paused with nothing to roll out:
  objects: [deployment: {spec: {paused: true}}]
  gives: pass
old pods are still up:
  objects: [deployment: {status: {replicas: 2, availableReplicas: 2}}]
  gives: pending Deployment/web Progressing
a quota refuses pods:
  objects: [deployment: {status: {availableReplicas: 0, conditions: [{type: ReplicaFailure, status: "True", message: exceeded quota}]}}]
  gives: pending Deployment/web FailedCreate
a broken pod of the previous template:
  objects:
    - deployment: {metadata: {annotations: {deployment.kubernetes.io/revision: "2"}}}
    - replicaSet: {}
    - pod: {status: {phase: Pending, containerStatuses: [state: {waiting: {reason: InvalidImageName}}]}}
  gives: pass
an evicted pod that was replaced:
  objects: [deployment: {}, replicaSet: {}, pod: {status: &evicted {phase: Failed, reason: Evicted}}]
  gives: pass
an evicted pod that nothing replaces:
  objects: [pod: {metadata: {ownerReferences: null}, status: *evicted}]
  gives: fail Pod/pod Evicted
an image tag that is not there:
  objects: [pod: {status: {phase: Pending, initContainerStatuses: [state: {waiting: {reason: ErrImagePull, message: "a:1: not found"}}]}}]
  gives: pending Pod/pod TagNotFound
a pod on a node that is down:
  objects: [pod: {status: {conditions: []}}, node: {status: {conditions: [{type: Ready, status: Unknown}]}}]
  gives: pending Node/gpu NodeNotReady Pod/pod Waiting
a StatefulSet mid-update:
  objects: [statefulSet: {status: {updatedReplicas: 1}}]
  gives: pending StatefulSet/db Progressing
a StatefulSet updated down to its partition:
  objects: [statefulSet: {spec: {updateStrategy: {rollingUpdate: {partition: 2}}}, status: {updatedReplicas: 1}}]
  gives: pass
a StatefulSet that updates on delete:
  objects: [statefulSet: {spec: {updateStrategy: {type: OnDelete}}, status: {updatedReplicas: null}}]
  gives: pass
a driver that the operator has yet to replace:
  objects:
    - plugin:
        metadata: {ownerReferences: [{apiVersion: nvidia.com/v1, controller: true}]}
        spec: {updateStrategy: {type: OnDelete}}
        status: {updatedNumberScheduled: 0}
  gives: pending DaemonSet/plugin Progressing
a Job between tries:
  objects: [job: {status: {conditions: null, failed: 1}}]
  gives: pending Job/setup Progressing
a Job that is bound to fail:
  objects: [job: {status: &failed {conditions: [{type: FailureTarget, status: "True", reason: BackoffLimitExceeded}]}}]
  gives: fail Job/setup BackoffLimitExceeded
a failed run of a CronJob:
  objects: [deployment: {}, job: {metadata: {ownerReferences: [{kind: CronJob, controller: true}]}, status: *failed}]
  gives: pass
a late-binding claim that a pod wants:
  objects: [class: {}, claim: {status: {phase: Pending}}, pod: {spec: {volumes: [persistentVolumeClaim: {claimName: data}]}}]
  gives: pending PersistentVolumeClaim/data Unbound
a claim whose class is absent:
  objects: [claim: {status: {phase: Pending}}]
  gives: pending PersistentVolumeClaim/data Unbound
  says: StorageClass/late
a webhook with a ready endpoint:
  objects: [webhook: {}, endpoints: {}]
  gives: pass
a webhook that fails open:
  objects: [webhook: {webhooks: [{failurePolicy: Ignore, clientConfig: {service: {name: hook}}}]}]
  gives: pass
a webhook without its injected CA:
  objects: [webhook: {metadata: {annotations: {cert-manager.io/inject-ca-from: ns/a}}}, endpoints: {}]
  gives: pending MutatingWebhookConfiguration/hook NotReady
a CRD whose names are taken:
  objects:
    - custom:
        apiVersion: apiextensions.k8s.io/v1
        kind: CustomResourceDefinition
        status: {conditions: [{type: NamesAccepted, status: "False", reason: PluralConflict}]}
  gives: fail CustomResourceDefinition/queue PluralConflict
an APIService that is not available:
  objects: [custom: {apiVersion: apiregistration.k8s.io/v1, kind: APIService}]
  gives: pending APIService/queue NotReady
an Ingress with no address:
  objects: [custom: {apiVersion: networking.k8s.io/v1, kind: Ingress}]
  gives: pending Ingress/queue NoAddress
a terminating namespace:
  objects:
    - custom:
        apiVersion: v1
        kind: Namespace
        status: {phase: Terminating, conditions: [{type: NamespaceContentRemaining, status: "True", message: 2 pods remain}]}
  gives: pending Namespace/queue Terminating
  says: 2 pods remain
a custom resource that was ready at its previous generation:
  objects: [custom: {status: {observedGeneration: 1}}]
  gives: pending Queue/queue NotObserved
a stalled custom resource:
  objects: [custom: {status: {conditions: [{type: Stalled, status: "True"}]}}]
  gives: fail Queue/queue Stalled
a custom resource with no state:
  objects: [custom: {status: null}]
  gives: pass

a ClusterPolicy with no status:
  objects: [policy: {status: null}]
  gives: pending ClusterPolicy/policy NotReady
a named start-up taint:
  gate: {startupTaints: [tuning]}
  objects: [node: {spec: {taints: [{key: tuning, effect: NoSchedule}]}}]
  gives: pending Node/gpu StartupTaint
a device plugin without the toleration, and no census:
  scope: &plugin {Expected: [id: {group: apps, kind: DaemonSet, namespace: ns, name: plugin}]}
  objects: [plugin: {spec: {template: {spec: {tolerations: null}}}}, node: &bare {status: {allocatable: null}}]
  gives: pending Node/gpu DevicePluginExcluded
  says: DaemonSet/plugin does not tolerate its taint nvidia.com/gpu=present:NoSchedule
a device plugin that selects other nodes:
  scope: *plugin
  objects: [plugin: &picky {spec: {template: {spec: {nodeSelector: {deploy: "true"}}}}}, node: *bare]
  gives: pending Node/gpu DevicePluginExcluded
  says: node selector deploy=true
a device plugin that the operator has paused:
  objects: [plugin: *picky, node: {<<: *bare, metadata: {labels: {deploy: paused-for-driver-upgrade}}}]
  gives: pending Node/gpu GpusNotOffered
a device plugin that crashes:
  objects:
    - plugin: {status: {numberReady: 0}}
    - node: *bare
    - pod:
        metadata: {ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: plugin, uid: plugin, controller: true}]}
        status: {conditions: [], containerStatuses: [state: {waiting: {reason: CrashLoopBackOff}}]}
  gives: pending Pod/pod CrashLoopBackOff DaemonSet/plugin Waiting Node/gpu Waiting
a plugin for another device:
  gate: &census {gpus: {nodes: 1, perNode: 2}}
  scope: *plugin
  objects: [plugin: {spec: {template: {spec: {containers: [image: aws-efa-k8s-device-plugin]}}}}, node: *bare]
  gives: pending Node/gpu NoDevicePlugin
a generic device plugin promises no GPU:
  scope: *plugin
  objects: [plugin: {spec: {template: {spec: {containers: [image: generic-device-plugin]}}}}, node: *bare]
  gives: pass
too few GPU nodes:
  gate: {gpus: {nodes: 2, perNode: 2}}
  objects: [node: {}]
  gives: pending Gate/gpus GpuNodesMissing
too many GPU nodes:
  gate: *census
  objects: [node: {}, node: {metadata: {name: extra}}]
  gives: pending Gate/gpus CensusExceeded
too many GPUs:
  gate: *census
  objects: [node: {status: {allocatable: {nvidia.com/gpu: "8"}}}]
  gives: pending Node/gpu CensusExceeded
time-slicing makes more devices than GPUs:
  gate: *census
  objects: [node: {metadata: {labels: {nvidia.com/gpu.replicas: "4"}}, status: {allocatable: {nvidia.com/gpu: "8"}}}]
  gives: pass
each GPU node must offer its GPUs:
  gate: {gpus: {nodes: 2, perNode: 2}}
  objects: [node: {}, node: {<<: *bare, metadata: {name: extra}}]
  gives: pending Node/extra GpusNotOffered
MIG devices count:
  gate: *census
  objects: [node: {status: {allocatable: {nvidia.com/gpu: "0", nvidia.com/mig-1g.10gb: "14"}}}]
  gives: pass
a lost GPU under MIG:
  gate: *census
  objects: [node: {status: {allocatable: {nvidia.com/mig-1g.10gb: "7"}, capacity: {nvidia.com/mig-1g.10gb: "14"}}}]
  gives: pending Node/gpu GpusShort
DRA devices count:
  gate: *census
  objects: [node: *bare, slice: {}]
  gives: pass
only a pool's newest generation counts:
  gate: *census
  objects: [node: *bare, slice: {}, slice: {metadata: {name: new}, spec: {pool: {generation: 2}, devices: [name: gpu-0]}}]
  gives: pending Node/gpu GpusShort
half a pool does not count:
  gate: *census
  objects: [node: *bare, slice: {spec: {pool: {resourceSliceCount: 2}}}]
  gives: pending Node/gpu GpusNotOffered
another driver's devices do not count:
  gate: *census
  objects: [node: *bare, slice: {spec: {driver: compute-domain.nvidia.com}}]
  gives: pending Node/gpu GpusNotOffered
the partitions of dynamic MIG do not stand in for a lost GPU:
  gate: *census
  objects:
    - node: *bare
    - slice:
        spec:
          devices:
            - {name: gpu-0, consumesCounters: &first [counterSet: gpu-0]}
            - {name: gpu-0-mig, attributes: {type: {string: mig}}, consumesCounters: *first}
  gives: pending Node/gpu GpusShort
a tainted v1beta1 device does not count:
  gate: *census
  objects: [node: *bare, slice: {spec: {devices: [basic: {}, basic: {taints: [effect: NoSchedule]}]}}]
  gives: pending Node/gpu GpusShort
a DRA driver without the toleration, and no census:
  scope: *plugin
  objects:
    - plugin: {spec: {template: {spec: {tolerations: null, containers: [args: [gpu-kubelet-plugin -v 4]]}}}}
    - node: *bare
  gives: pending Node/gpu DevicePluginExcluded
  says: the DRA driver DaemonSet/plugin does not tolerate
a DRA driver for compute domains promises no GPU:
  scope: *plugin
  objects: [plugin: {spec: {template: {spec: {containers: [args: [compute-domain-kubelet-plugin]]}}}}, node: *bare]
  gives: pass
a plugin whose pod came before the taint:
  objects:
    - plugin: {spec: {template: {spec: {tolerations: null}}}}
    - node: *bare
    - pod: {metadata: {ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: plugin, uid: plugin, controller: true}]}}
  gives: pending Node/gpu GpusNotOffered
a node whose GPUs go to virtual machines by default:
  objects: [plugin: *picky, node: {<<: *bare, metadata: {labels: {nvidia.com/gpu.deploy.sandbox-validator: "true"}}}]
  gives: pass
a workload label that the operator does not know:
  objects: [plugin: {}, node: {<<: *bare, metadata: {labels: {nvidia.com/gpu.workload.config: containers}}}]
  gives: pending Node/gpu GpusNotOffered
a lost GPU under time-slicing:
  gate: *census
  objects: [node: {metadata: {labels: {nvidia.com/gpu.replicas: "4"}}, status: {allocatable: {nvidia.com/gpu: "4"}}}]
  gives: pending Node/gpu GpusShort
  says: offers 1 of 2 GPUs
an unhealthy GPU under MIG's single strategy:
  gate: *census
  objects:
    - node:
        metadata: {labels: {nvidia.com/mig.config: all-1g.10gb}}
        status: {allocatable: {nvidia.com/gpu: "7"}, capacity: {nvidia.com/gpu: "14"}}
  gives: pending Node/gpu GpusShort
a MIG profile that the kubelet has yet to forget has no grace to outlast:
  gate: *census
  objects: [node: {status: {capacity: {nvidia.com/mig-1g.10gb: "14"}}}]
  gives: pending Node/gpu GpusNotOffered
a second ClusterPolicy:
  objects: [policy: {}, policy: {metadata: {name: second, uid: second}, status: null}]
  gives: fail ClusterPolicy/second Ignored
  says: follows ClusterPolicy/policy
two drivers for one node:
  objects:
    - policy:
        kind: NVIDIADriver
        status: {state: notReady, conditions: [{type: Error, status: "True", reason: ConflictingNodeSelector}]}
  gives: fail NVIDIADriver/policy ConflictingNodeSelector

a DaemonSet that is refused its pods:
  objects: [plugin: {status: {currentNumberScheduled: 0, numberReady: 0}}]
  gives: pending DaemonSet/plugin FailedCreate
a StatefulSet that is refused its pods:
  objects: [statefulSet: {status: {replicas: 0, readyReplicas: null}}]
  gives: pending StatefulSet/db FailedCreate
a Job that is refused its pods:
  objects: [job: {status: {conditions: null, startTime: "2027-01-01T00:00:00Z"}}]
  gives: pending Job/setup FailedCreate
an image whose signature is refused:
  objects: [pod: {status: {phase: Pending, containerStatuses: [state: {waiting: {reason: SignatureValidationFailed}}]}}]
  gives: pending Pod/pod ImagePullBackOff
a Certificate that cert-manager has not seen:
  objects: [custom: {apiVersion: cert-manager.io/v1, kind: Certificate, status: null}]
  gives: pending Certificate/queue NotObserved
an issued Certificate:
  objects: [custom: {apiVersion: cert-manager.io/v1, kind: Certificate}]
  gives: pass
a Prometheus that its operator cannot reconcile:
  objects:
    - custom:
        apiVersion: monitoring.coreos.com/v1
        kind: Prometheus
        status: {conditions: [{type: Available, status: "True"}, {type: Reconciled, status: "False", message: no Secret}]}
  gives: pending Prometheus/queue NotReady
  says: no Secret
