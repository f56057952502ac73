# Situations, model-labelled. `objects` are merge patches on healthy.yaml. `gives` is the verdict, then each
# finding's object and reason in order.
an empty field equals an absent one:
  objects: [app: {spec: {source: {helm: {}, directory: {recurse: false}}}}]
  gives: pass
changed values have not been compared:
  objects: [app: {spec: {source: {helm: {values: "a: 1"}}}}]
  gives: pending Application/app NotObserved
a changed destination has not been compared:
  objects: [app: {spec: {destination: {namespace: other}}}]
  gives: pending Application/app NotObserved
an Application with no status:
  objects: [app: {status: null}]
  gives: pending Application/app NotObserved
an Application that is being deleted:
  objects: [app: {metadata: {deletionTimestamp: now}}]
  gives: pending Application/app Terminating
an Application at an old commit:
  revision: bbbbbbb2
  objects: [app: {}]
  gives: pending Application/app OldRevision
a revision that nothing can show:
  revision: bbbbbbb2
  objects: [deployment: {}]
  gives: pending Revision Missing
a sibling from the same repository lags:
  revision: aaaaaaa1
  objects: [app: {}, app: {metadata: {name: late}, status: {sync: {revision: ccccccc3}}}]
  gives: pending Application/late OldRevision
a chart beside the commit keeps its own version:
  revision: aaaaaaa1
  objects:
    - app: &multi
        spec: {source: null, sources: &two [{repoURL: "https://charts.example", chart: a}, {repoURL: git, ref: values}]}
        status: {sync: {revision: null, revisions: [1.0.0, aaaaaaa1], comparedTo: {source: {repoURL: ""}, sources: *two}}}
  gives: pass
one of several sources lags:
  revision: bbbbbbb2
  objects: [app: *multi]
  gives: pending Application/app OldRevision
a sync has been asked for:
  objects: [app: {operation: {sync: {}}}]
  gives: pending Application/app Progressing
a failed sync of an earlier commit:
  objects: [app: {status: {sync: {status: OutOfSync, revision: bbbbbbb2}, operationState: {phase: Failed}}}]
  gives: pending Application/app NotObserved
a retry on a webhook that is down:
  policy: tolerant
  objects: [app: {status: {operationState: {phase: Running, retryCount: 1, message: failed calling webhook "a"}}}]
  gives: pending Application/app WebhookUnavailable
a retry on a rejected object:
  objects: [app: {status: {operationState: {phase: Running, retryCount: 1, message: 'Service "x" is invalid: port'}}}]
  gives: fail Application/app Rejected
  says: Service/x
a hook is still running:
  policy: tolerant
  objects: [app: {status: {operationState: {phase: Running, syncResult: {resources: [{hookType: PostSync, hookPhase: Running}]}}}}]
  gives: pending Application/app Progressing
tolerant takes Degraded:
  policy: tolerant
  objects: [app: {status: {health: {status: Degraded}}}]
  gives: pass
tolerant does not take OutOfSync before any sync:
  policy: tolerant
  objects: [app: {status: {sync: {status: OutOfSync}, operationState: null}}]
  gives: pending Application/app OutOfSync
a chart that does not render has no revision:
  revision: bbbbbbb2
  objects: [app: {status: {sync: {revision: main}, conditions: [{type: ComparisonError, message: "parse error at (a:1)"}]}}]
  gives: fail Application/app RenderFailed
a registry refuses the token:
  objects: [app: {status: {conditions: [{type: ComparisonError, message: "response status code 401"}]}}]
  gives: pending Application/app Unauthorized
an invalid spec is never compared:
  objects: [app: {status: {sync: null, conditions: [{type: InvalidSpecError, message: no such project}]}}]
  gives: fail Application/app InvalidSpecError
no Applications:
  scope: {Argocd: {}}
  objects: [deployment: {}]
  gives: pending Application/* Missing
a root alone:
  scope: {Argocd: {root: app}}
  objects: [app: {}]
  gives: pending Application/app Missing
the cause is followed down to the pod:
  scope: {Argocd: {}}
  objects:
    - app: {status: {health: {status: Progressing}}}
    - deployment: {status: {availableReplicas: 0}}
    - replicaSet: {}
    - pod: {status: {phase: Pending, containerStatuses: [state: {waiting: {reason: InvalidImageName}}]}}
  gives: fail Pod/pod InvalidImageName Application/app Waiting Deployment/web Waiting

a Flux stack at its digest:
  revision: sha256:aaaaaaa1
  objects: [source: {}, kustomization: {}, release: {}]
  gives: pass
a source alone:
  scope: {Flux: {}}
  objects: [source: {}]
  gives: pending Kustomization/* Missing
a source that is gone:
  scope: {Flux: {}}
  objects: [kustomization: {}]
  gives: pending OCIRepository/source Missing
a Kustomization without its source still shows a revision:
  revision: sha256:bbbbbbb2
  objects: [kustomization: {}]
  gives: pending Kustomization/stack OldRevision
a release behind its source:
  objects: [source: {status: {artifact: {revision: "run@sha256:bbbbbbb2"}}}, release: {}]
  gives: pending HelmRelease/release OldRevision
a release from an ExternalArtifact has the digest in its version:
  objects:
    - source: {kind: ExternalArtifact, status: {artifact: {revision: "latest@sha256:aaaaaaa1ffff"}}}
    - release:
        spec: {chartRef: {kind: ExternalArtifact}}
        status: {lastAttemptedRevisionDigest: null, lastAttemptedRevision: 1.0.0+aaaaaaa1}
  gives: pass
a stall on an artifact that is about to be replaced:
  revision: sha256:bbbbbbb2
  objects: [source: {}, release: {status: {conditions: [{type: Stalled, status: "True", observedGeneration: 1}]}}]
  gives: pending OCIRepository/source OldRevision HelmRelease/release Waiting
a ready release on a source that cannot fetch:
  objects: [source: {status: {conditions: [{type: Ready, status: "False", message: MANIFEST_UNKNOWN}]}}, release: {}]
  gives: pending OCIRepository/source TagNotFound
an OCI HelmRepository has no status:
  objects: [source: {kind: HelmRepository, spec: {type: oci}, status: null}]
  gives: pass
a missing path is reported before the attempt is recorded:
  objects:
    - source: {}
    - kustomization:
        status:
          lastAttemptedRevision: run@sha256:ccccccc3
          conditions:
            - {type: Reconciling, status: "True", message: "Fetching manifests for revision run@sha256:aaaaaaa1"}
            - {type: Ready, status: "False", reason: ArtifactFailed, message: kustomization path not found}
  gives: fail Kustomization/stack PathNotFound
a broken build:
  objects: [kustomization: {status: {conditions: [{type: Ready, status: "False", reason: BuildFailed}]}}]
  gives: fail Kustomization/stack RenderFailed
a rejection behind a remediation:
  objects:
    - release:
        status:
          conditions:
            - {type: Ready, status: "False", reason: UninstallSucceeded}
            - {type: Released, status: "False", message: 'Service "x" is invalid: port'}
  gives: fail HelmRelease/release Rejected
an install that timed out with retries left:
  objects: [release: {status: {conditions: [{type: Ready, status: "False", reason: InstallFailed}]}}]
  gives: pending HelmRelease/release Retrying
a listed release is absent:
  objects: [kustomization: {status: {inventory: {entries: [id: flux_gone_helm.toolkit.fluxcd.io_HelmRelease]}}}]
  gives: pending HelmRelease/gone Missing
suspended with nothing left to do:
  objects: [release: {spec: {suspend: true}}]
  gives: pass
releases that wait on each other:
  objects:
    - release:
        metadata: {name: a}
        spec: {dependsOn: [name: b]}
        status: &queued {conditions: [{type: Ready, status: "False", reason: DependencyNotReady}]}
    - release: {metadata: {name: b}, spec: {dependsOn: [name: a]}, status: *queued}
  gives: fail HelmRelease/b DependencyCycle HelmRelease/a Waiting
