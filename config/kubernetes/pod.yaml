# Keystile as a native sidecar (Kubernetes 1.29 or later). Only it mounts the key. First:
#   kubectl create secret generic agent-key --from-file=agent.key --from-file=owner.tag
# See docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: agent-policy
data:
  keystile.toml: |
    version = 1
    state = "/var/lib/keystile/state"

    [listen]
    admin = "0.0.0.0:7451"

    [log]
    format = "json"

    [identity]
    key = { file = "/run/secrets/keystile/agent.key" }
    auth_tag = { file = "/run/secrets/keystile/owner.tag" }

    [buzz]
    relay = "wss://buzz.example"

    [sessions.agent]
    role = "assistant"
    vars = { channel = "3f0c1a52-7b1e-4c55-9d0a-6e2f8b7c4d11" }
    token_file = "/run/keystile/token"

    [roles.assistant]
    vars = { channel = "uuid" }

    [[roles.assistant.allow]]
    name = "chat"
    target = "buzz"
    tools = ["send_message", "get_messages", "get_thread"]
    channels = ["{channel}"]
    rate = "60/min"
---
apiVersion: v1
kind: Pod
metadata:
  name: agent
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "7451"
spec:
  # With either of these, the agent might get at the key another way.
  automountServiceAccountToken: false
  shareProcessNamespace: false
  # A service named keystile-log, say, would set variables that Keystile reads.
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    fsGroup: 65532
    seccompProfile: { type: RuntimeDefault }
  initContainers:
    - name: keystile
      image: keystile:0.2.0
      restartPolicy: Always
      args: [serve, --watch]
      ports:
        - { name: admin, containerPort: 7451 }
      # The agent starts once this passes, and by then the token is written.
      startupProbe:
        httpGet: { path: /readyz, port: admin }
        periodSeconds: 1
        failureThreshold: 30
      livenessProbe:
        httpGet: { path: /healthz, port: admin }
      resources:
        requests: { cpu: 10m, memory: 32Mi }
        limits: { memory: 128Mi }
      securityContext:
        runAsUser: 65532
        runAsGroup: 65532
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: policy, mountPath: /etc/keystile, readOnly: true }
        - { name: key, mountPath: /run/secrets/keystile, readOnly: true }
        - { name: token, mountPath: /run/keystile }
        - { name: state, mountPath: /var/lib/keystile }
  containers:
    - name: agent
      image: my-agent:1
      env:
        - { name: KEYSTILE_URL, value: "http://127.0.0.1:7450" }
        - { name: KEYSTILE_TOKEN_FILE, value: /run/keystile/token }
      securityContext:
        runAsUser: 1000
        runAsGroup: 1000
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: token, mountPath: /run/keystile, readOnly: true }
  volumes:
    - name: policy
      configMap: { name: agent-policy }
    - name: key
      secret: { secretName: agent-key, defaultMode: 0440 }
    - name: token
      emptyDir: { medium: Memory, sizeLimit: 1Mi }
    # It outlives a restart of the sidecar, but not the pod.
    - name: state
      emptyDir: { sizeLimit: 128Mi }
