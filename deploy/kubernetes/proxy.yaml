# The Secrets shardmill-upstream and shardmill-proxy-tls are made apart: see docs/deployment.md.
apiVersion: v1
kind: Service
metadata:
  name: shardmill-proxy
spec:
  selector: {app.kubernetes.io/name: shardmill-proxy}
  # A client's cursors and transactions need all of its connections to take one way.
  sessionAffinity: ClientIP
  ports:
    - {name: mongodb, port: 7017, targetPort: mongodb}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shardmill-proxy
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: shardmill-proxy}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shardmill-proxy}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: proxy
          image: shardmill:local
          args:
            - proxy
            - --listen=0.0.0.0:7017
            - --tls-cert=/etc/shardmill-proxy/tls.crt
            - --tls-key=/etc/shardmill-proxy/tls.key
          envFrom:
            - configMapRef: {name: shardmill}
            - secretRef: {name: shardmill-token}
            - secretRef: {name: shardmill-upstream}
          ports:
            - {name: mongodb, containerPort: 7017}
          readinessProbe:
            tcpSocket: {port: mongodb}
            periodSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: tls, mountPath: /etc/shardmill, readOnly: true}
            - {name: proxy-tls, mountPath: /etc/shardmill-proxy, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: shardmill-tls, items: [{key: ca.crt, path: ca.crt}]}}
        - {name: proxy-tls, secret: {secretName: shardmill-proxy-tls}}
