# Add to ~/.hermes/config.yaml. Hermes asks once before it runs each of these.
# Behind Hermes's gateway, use the plugin instead: only it knows each turn's channel.
hooks:
  pre_llm_call: [{ command: "keystile hook hermes", timeout: 10 }]
  pre_tool_call: [{ command: "keystile hook hermes", timeout: 10 }]
  post_tool_call: [{ command: "keystile hook hermes", timeout: 10 }]
  on_session_end: [{ command: "keystile hook hermes", timeout: 10 }]
  on_session_finalize: [{ command: "keystile hook hermes", timeout: 10 }]
