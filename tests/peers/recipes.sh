#!/usr/bin/env bash
# The outside programs that the manual's recipes name. It is started through a link with one's name.
# The agents are the real ones, without their interactive screens.
set -euo pipefail

case $(basename "$0") in
  claude) exec node "$MODULES/@anthropic-ai/claude-code/cli-wrapper.cjs" "$@" -p Work. --dangerously-skip-permissions ;;
  codex)
    [[ $1 == exec ]] || set -- exec "$@" Work.
    CODEX_API_KEY=$OPENAI_API_KEY exec node "$MODULES/@openai/codex/bin/codex.js" "$@"
    ;;
  opencode)
    (($#)) || set -- mcp list
    OPENCODE_DISABLE_MODELS_FETCH=1 exec "$MODULES/opencode-linux-$(node -p process.arch)/bin/opencode" "$@"
    ;;
  # A mock of Buzz's harness: it starts the agent command as that does, and prints the answer to its greeting.
  buzz-acp)
    IFS=, read -ra words <<<"$BUZZ_ACP_AGENT_ARGS"
    coproc "$BUZZ_ACP_AGENT_COMMAND" "${words[@]}"
    echo '{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":2,"clientCapabilities":{}}}' >&"${COPROC[1]}"
    read -r answer <&"${COPROC[0]}"
    echo "$answer"
    ;;
  cargo) echo "skipped, since .ci/deploy installs the package: cargo $*" ;;
esac
