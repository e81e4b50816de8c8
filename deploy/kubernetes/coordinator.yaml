apiVersion: v1
kind: Service
metadata:
  name: shardmill-coordinator
spec:
  selector: {app.kubernetes.io/name: shardmill-coordinator}
  ports:
    - {name: grpc, port: 7070, targetPort: grpc}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shardmill-coordinator
spec:
  # Two coordinators behind the Service would each get some of the workers, so an update must not overlap them.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: shardmill-coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shardmill-coordinator}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: coordinator
          image: shardmill:local
          args: [coordinator, "--listen=0.0.0.0:7070"]
          envFrom:
            - configMapRef: {name: shardmill}
            - secretRef: {name: shardmill-token}
          ports:
            - {name: grpc, containerPort: 7070}
          # The kubelet's own gRPC probe does not speak TLS.
          readinessProbe:
            exec: {command: [shardmill, health, "127.0.0.1:7070"]}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            exec: {command: [shardmill, health, "127.0.0.1:7070"]}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: tls, mountPath: /etc/shardmill, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tls, secret: {secretName: shardmill-tls}}
        - {name: tmp, emptyDir: {}}
