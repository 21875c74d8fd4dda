# The scored checks that do not pass through Keystile, and why. Any other failure fails the test,
# and so does one of these passing.
server:
  # It sends `Origin: http://127.0.0.1`. Any page that is served on loopback has such an origin,
  # and no MCP client needs one, so every Origin is refused.
  - dns-rebinding-protection:localhost-host-valid-accepted
  # These expect certain keys in `inputRequests`, or all questions in one round. A server of the
  # handshake versions has no such keys, and this one asks in turn. They pass before a stateless one.
  - input-required-result-basic-elicitation
  - input-required-result-multiple-input-requests
  - input-required-result-ignore-extra-params
