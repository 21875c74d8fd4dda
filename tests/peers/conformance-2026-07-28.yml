# The scored checks that do not pass through Keystile, and why. Any other failure fails the test,
# and so does one of these passing.
server:
  # It sends `Origin: http://127.0.0.1`. Any page that is served on loopback has such an origin,
  # and no MCP client needs one, so every Origin is refused.
  - dns-rebinding-protection:localhost-host-valid-accepted
