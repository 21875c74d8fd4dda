# The scored checks that do not pass through Keystile, and why. Any other failure fails the test,
# and so does one of these passing.
server:
  # It sends `Origin: http://127.0.0.1`. Any page that is served on loopback has such an origin,
  # and no MCP client needs one, so every Origin is refused.
  - dns-rebinding-protection:localhost-host-valid-accepted
  # With sampling a server prompts the client's model, and with elicitation its user. No rule can
  # check either, so neither is carried.
  - tools-call-sampling
  - tools-call-elicitation
  - elicitation-sep1034-defaults
  - elicitation-sep1330-enums
