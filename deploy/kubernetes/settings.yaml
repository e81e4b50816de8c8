# What the coordinator and the workers share. The Secrets shardmill-token and shardmill-tls are made apart:
# see docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shardmill
data:
  SHARDMILL_COORDINATOR: https://shardmill-coordinator:7070
  SHARDMILL_TLS_CA: /etc/shardmill/ca.crt
  SHARDMILL_TLS_CERT: /etc/shardmill/tls.crt
  SHARDMILL_TLS_KEY: /etc/shardmill/tls.key
  # Workers reach each other by pod address, which no certificate can name in advance.
  SHARDMILL_TLS_NAME: shardmill
