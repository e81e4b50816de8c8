# One shard whose pods carry the two sidecars. Copy the containers mongos and worker, and their volumes, into the
# StatefulSet of each of your shards; the mongod here, which has no logins, only stands for yours.
apiVersion: v1
kind: Service
metadata:
  name: shard0
spec:
  clusterIP: None
  # Otherwise a sidecar that is down would take mongod's name out of DNS.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: shard0}
  ports:
    - {name: mongod, port: 27018}
    - {name: mongos, port: 27017}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shard0
spec:
  serviceName: shard0
  replicas: 3
  selector:
    matchLabels: {app.kubernetes.io/name: shard0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shard0}
    spec:
      automountServiceAccountToken: false
      # Keep this above the worker's --drain-wait.
      terminationGracePeriodSeconds: 90
      containers:
        - name: mongod
          image: mongo:8.0
          args: [mongod, --shardsvr, --replSet=shard0, --port=27018, --bind_ip_all]
          readinessProbe:
            tcpSocket: {port: 27018}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: data, mountPath: /data/db}

        - name: mongos
          image: mongo:8.0
          # Add the security and TLS options of the cluster's other routers.
          args: [mongos, "--configdb=config/config-0.config:27019", --port=27017, --bind_ip_all]
          # It opens its port only once the config servers answer.
          startupProbe:
            tcpSocket: {port: 27017}
            failureThreshold: 60
          livenessProbe:
            tcpSocket: {port: 27017}
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {cpu: "1", memory: 1Gi}

        - name: worker
          image: shardmill:local
          # The wait is short because the pod's mongod stays down until the worker has exited.
          args: [worker, "--listen=0.0.0.0:7071", --dir=/var/lib/shardmill, --slots=2, --memory=1GiB, --drain-wait=1m]
          envFrom:
            - configMapRef: {name: shardmill}
            - secretRef: {name: shardmill-token}
          ports:
            - {name: shuffle, containerPort: 7071}
          # Not `shardmill health`, which fails while the coordinator is away: that must not mark a shard as down.
          livenessProbe:
            tcpSocket: {port: shuffle}
            failureThreshold: 6
          # The small CPU request lets mongod win when the node is busy.
          resources:
            requests: {cpu: 200m, memory: 1536Mi}
            limits: {cpu: "2", memory: 1536Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: shardmill-tls, mountPath: /etc/shardmill, readOnly: true}
            - {name: shardmill-shuffle, mountPath: /var/lib/shardmill}
      volumes:
        - {name: shardmill-tls, secret: {secretName: shardmill-tls}}
        # A volume of its own, because filling an emptyDir gets the pod evicted, mongod and all.
        - name: shardmill-shuffle
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                resources: {requests: {storage: 20Gi}}
      # Lets the worker write to that volume. It also makes mounted Secrets readable by the group, and mongod
      # refuses such a key file: have an init container copy yours.
      securityContext: {fsGroup: 999, fsGroupChangePolicy: OnRootMismatch}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 100Gi}}
