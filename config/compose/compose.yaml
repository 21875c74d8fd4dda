# Keystile beside an agent. They share one folder, for the token and a socket, and nothing else.
# Put agent.key and owner.tag in ./keys, readable by user 65532 alone, and give that user an empty
# ./state. See docs/deployment.md.
services:
  keystile:
    build: ../..
    image: keystile
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ports: ["127.0.0.1:7451:7451"]
    secrets:
      - agent.key
      - owner.tag
    volumes:
      # The folder, since an editor replaces the file.
      - ./policy:/etc/keystile:ro
      - token:/run/keystile
      - ./state:/var/lib/keystile

  agent:
    image: ${AGENT_IMAGE:-my-agent}
    user: "1000:1000"
    group_add: ["65532"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    depends_on:
      keystile: { condition: service_healthy }
    environment:
      # For `keystile connect`. A shared loopback would be lost whenever the sidecar restarted.
      KEYSTILE_URL: unix:/run/keystile/agent.sock
      KEYSTILE_TOKEN_FILE: /run/keystile/token
    volumes:
      - token:/run/keystile:ro

secrets:
  agent.key: { file: ./keys/agent.key }
  owner.tag: { file: ./keys/owner.tag }

volumes:
  token:
    driver_opts: { type: tmpfs, device: tmpfs, o: "uid=65532,gid=65532,mode=0750,size=64k" }
