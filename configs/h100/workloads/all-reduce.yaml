# All-reduce across 16 GPUs on two nodes, over EFA.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: all-reduce
spec:
  mlPolicy:
    numNodes: 2
    mpi: {mpiImplementation: OpenMPI, numProcPerNode: 8, sshAuthMountPath: /etc/mpi-ssh}
  template:
    spec:
      network: {publishNotReadyAddresses: true}
      successPolicy: {operator: All, targetReplicatedJobs: [launcher]}
      replicatedJobs:
        - name: node
          template:
            spec:
              template:
                spec:
                  tolerations: [{key: nvidia.com/gpu, operator: Exists}]
                  containers:
                    - name: node
                      image: ${NCCL_IMAGE}
                      command: [/usr/sbin/sshd, -De, -oStrictModes=no, -oAuthorizedKeysFile=/etc/mpi-ssh/authorized_keys]
                      readinessProbe: {tcpSocket: {port: 22}}
                      resources:
                        limits:
                          nvidia.com/gpu: 8
                          vpc.amazonaws.com/efa: ${EFA_DEVICES}
                      securityContext: {capabilities: {add: [IPC_LOCK]}}
                      volumeMounts: [{name: shm, mountPath: /dev/shm}]
                  volumes: [{name: shm, emptyDir: {medium: Memory}}]
        - name: launcher
          dependsOn: [{name: node, status: Ready}]
          template:
            spec:
              template:
                spec:
                  containers:
                    - name: node
                      image: ${NCCL_IMAGE}
                      command: [sh, -ec]
                      args:
                        # ssh refuses the key as it is mounted, since others may read it.
                        - |
                          install -m 600 /etc/mpi-ssh/id_rsa /tmp/key
                          exec /opt/amazon/openmpi/bin/mpirun --allow-run-as-root -np 16 --bind-to none \
                            --mca plm_rsh_args '-i /tmp/key -o StrictHostKeyChecking=no' \
                            -x LD_LIBRARY_PATH -x FI_PROVIDER=efa -x NCCL_SOCKET_IFNAME=eth0 \
                            /opt/nccl-tests/build/all_reduce_perf -b 1M -e 16G -f 4 -g 1
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: all-reduce
spec:
  runtimeRef: {kind: TrainingRuntime, name: all-reduce}
  trainer: {numNodes: 2}
