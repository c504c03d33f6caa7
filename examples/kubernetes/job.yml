---
# Tests one node at the quick level. See docs/hooks.md. Set the node, its number of GPUs and the image, and then:
#
#   kubectl create -f job.yml
#
# The pod's log has the findings, and its exit code is the command's.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: fleetcheck-gpu-
spec:
  backoffLimit: 0  # A second try that passes must not hide a failure.
  ttlSecondsAfterFinished: 604800
  template:
    spec:
      restartPolicy: Never
      activeDeadlineSeconds: 1800  # Here, and not on the Job, so that the wait for free GPUs does not count.
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/hostname: node07
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        - {key: fleetcheck.gpu/held, operator: Exists, effect: NoSchedule}
      containers:
        - name: check
          image: fleetcheck-gpu:1.3.0
          env:
            - name: GPUS  # All that the node has. So the pod waits until they are free, and keeps others off them.
              value: &gpus "8"
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          args: [check, --level=quick, --deadline=10m, --name=$(NODE), --set=expected_gpu_count=$(GPUS)]
          resources:
            limits:
              nvidia.com/gpu: *gpus
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
