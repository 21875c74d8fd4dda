# Add to ~/.hermes/config.yaml. Hermes asks once before it runs each of these.
# Prefer the plugin: only it knows each turn's channel, and can tell a review from a turn.
hooks:
  pre_llm_call: [{ command: "keystile hook hermes", timeout: 10 }]
  pre_tool_call: [{ command: "keystile hook hermes", timeout: 10 }]
  post_tool_call: [{ command: "keystile hook hermes", timeout: 10 }]
  api_request_error: [{ command: "keystile hook hermes", timeout: 10 }]
  on_session_end: [{ command: "keystile hook hermes", timeout: 10 }]
  on_session_finalize: [{ command: "keystile hook hermes", timeout: 10 }]
