# kubectl apply -f docker/kubernetes.yaml
# First set the image to one that you have built and pushed. docs/deployment.md has the rest.
apiVersion: v1
kind: Service
metadata:
  name: outrider
spec:
  selector:
    app.kubernetes.io/name: outrider
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
# Gives each pod an address, for gRPC clients that balance their own calls.
apiVersion: v1
kind: Service
metadata:
  name: outrider-pods
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: outrider
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
---
# A StatefulSet, so that each replica keeps a model cache of its own across restarts.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: outrider
spec:
  replicas: 1
  serviceName: outrider-pods
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: outrider
  template:
    metadata:
      labels:
        app.kubernetes.io/name: outrider
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # Longer than the preStop pause and --shutdown-timeout together.
      terminationGracePeriodSeconds: 135
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: outrider
          image: outrider:cuda
          # These follow the image's `outrider serve --host 0.0.0.0`. They suit a 24 GB card.
          args:
            - Qwen/Qwen3-4B
            - --speculative-config.model=z-lab/Qwen3-4B-DFlash-b16
            - --max-model-len=16K
            - --max-num-seqs=32
            - --shutdown-timeout=120
            - --log-format=json
          # OUTRIDER_API_KEY and HF_TOKEN.
          envFrom:
            - secretRef: {name: outrider, optional: true}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 50051}
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {nvidia.com/gpu: 1}
          # Ready from the end of loading to the start of draining.
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          # /metrics answers from before the download on, so a slow start is never cut short.
          # A rank that hangs or dies makes the server exit by itself.
          livenessProbe:
            httpGet: {path: /metrics, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Requests still arrive until every node has dropped this pod from the Service.
            preStop:
              exec: {command: [sleep, "10"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /var/cache/outrider}
            - {name: shared-memory, mountPath: /dev/shm}
            - {name: temporary, mountPath: /tmp}
      volumes:
        # For NCCL, with several GPUs.
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
        - name: temporary
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: models
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: outrider
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: outrider
