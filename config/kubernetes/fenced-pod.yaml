# A pod whose agent reaches the network only through Keystile (Kubernetes 1.29 or later). First:
#   kubectl create secret generic agent-tokens --from-file=github.token
# Its first container needs NET_ADMIN, which the `baseline` pod standard forbids. See docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: fenced-agent-policy
data:
  keystile.toml: |
    version = 1

    [listen]
    admin = "0.0.0.0:7451"

    [log]
    format = "json"

    [network]
    ca_file = "/run/keystile/ca.pem"

    [apis.github]
    url = "https://api.github.com"
    bearer = { file = "/run/secrets/keystile/github.token" }

    [sessions.agent]
    role = "dev"
    token_file = "/run/keystile/token"

    # The agent reads its token once, into the proxy's URL.
    [roles.dev]
    ttl = "365d"

    [[roles.dev.allow]]
    target = "network"
    hosts = ["pypi.org", "files.pythonhosted.org"]

    [[roles.dev.allow]]
    target = "github"
    requests = ["GET /user", "GET /repos/OWNER/REPO/**"]
  firewall.sh: |
    # Only the sidecar's user gets out, and only its admin port is open. UNTRACKED is IPv6's neighbour discovery.
    for tables in iptables ip6tables; do
      $tables -A OUTPUT -o lo -j ACCEPT
      $tables -A OUTPUT -m owner --uid-owner 65532 -j ACCEPT
      $tables -A OUTPUT -p tcp -m conntrack --ctstate ESTABLISHED -j ACCEPT
      $tables -A OUTPUT -m conntrack --ctstate UNTRACKED -j ACCEPT
      $tables -A OUTPUT -p tcp -j REJECT --reject-with tcp-reset
      $tables -A OUTPUT -j REJECT
      $tables -A INPUT -i lo -j ACCEPT
      $tables -A INPUT -m conntrack --ctstate ESTABLISHED,RELATED,UNTRACKED -j ACCEPT
      $tables -A INPUT -p tcp --dport 7451 -j ACCEPT
      $tables -A INPUT -j DROP
    done
  start.sh: |
    proxy="http://keystile:$(cat /run/keystile/token)@127.0.0.1:7450"
    export HTTPS_PROXY="$proxy" https_proxy="$proxy" http_proxy="$proxy" NO_PROXY=localhost,127.0.0.1 NODE_USE_ENV_PROXY=1
    for name in SSL_CERT_FILE REQUESTS_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS; do
      export "$name=/run/keystile/ca.pem"
    done
    exec "$@"
---
apiVersion: v1
kind: Pod
metadata:
  name: fenced-agent
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "7451"
spec:
  automountServiceAccountToken: false
  shareProcessNamespace: false
  enableServiceLinks: false
  securityContext:
    fsGroup: 65532
    seccompProfile: { type: RuntimeDefault }
  initContainers:
    # Any image that has a shell and iptables.
    - name: firewall
      image: my-iptables:1
      command: [sh, -e, /etc/keystile/firewall.sh]
      securityContext:
        runAsUser: 0
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL], add: [NET_ADMIN, NET_RAW] }
      volumeMounts:
        - { name: policy, mountPath: /etc/keystile, readOnly: true }
    - name: keystile
      image: keystile:0.2.0
      restartPolicy: Always
      args: [serve, --watch]
      ports:
        - { name: admin, containerPort: 7451 }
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
        - { name: tokens, mountPath: /run/secrets/keystile, readOnly: true }
        - { name: shared, mountPath: /run/keystile }
  containers:
    - name: agent
      image: my-agent:1
      command: [sh, -e, /etc/keystile/start.sh, my-agent]
      env:
        # gh wants some token. Keystile drops it, and sends the real one.
        - { name: GH_TOKEN, value: placeholder }
      # A restarted sidecar has a new token and a new authority, so the agent must restart too.
      livenessProbe:
        exec: { command: [sh, -c, "grep -qFf /run/keystile/token /proc/1/environ"] }
      # The firewall goes by user, so the agent must never be able to become the sidecar's.
      securityContext:
        runAsUser: 1000
        runAsGroup: 1000
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: policy, mountPath: /etc/keystile, readOnly: true }
        - { name: shared, mountPath: /run/keystile, readOnly: true }
  volumes:
    - name: policy
      configMap: { name: fenced-agent-policy }
    - name: tokens
      secret: { secretName: agent-tokens, defaultMode: 0440 }
    - name: shared
      emptyDir: { medium: Memory, sizeLimit: 4Mi }
