name: keystile
version: "1"
description: Reports turns and tool names to a Keystile sidecar, and nothing that was said or done.
