# The scored checks that do not pass through Keystile, and why. Any other failure fails the test,
# and so does one of these passing.
server:
  # It sends `Origin: http://127.0.0.1`. Any page that is served on loopback has such an origin,
  # and no MCP client needs one, so every Origin is refused.
  - dns-rebinding-protection:localhost-host-valid-accepted
  # These need a result that asks for sampling, elicitation or roots. A server would prompt the
  # client's model or user, or learn its folders, and no rule can check that.
  - input-required-result-basic-elicitation
  - input-required-result-basic-sampling
  - input-required-result-basic-list-roots
  - input-required-result-capability-check
  - input-required-result-multiple-input-requests
  - input-required-result-multi-round
  - input-required-result-non-tool-request
  - input-required-result-result-type
  # These also send `inputResponses` or `requestState`, which would reach the server beside the
  # arguments that were checked.
  - input-required-result-request-state
  - input-required-result-tampered-state
  - input-required-result-ignore-extra-params
  - input-required-result-missing-input-response
