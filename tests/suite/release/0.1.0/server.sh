#!/bin/sh
# An MCP server with one tool. The lock beside it holds this file's digest, so it must not change.
while read -r line; do
  id=$(printf '%s' "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  case $line in
    *'"initialize"'*) body='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"old","version":"1"}}' ;;
    *'"tools/list"'*) body='"result":{"tools":[{"name":"echo","description":"Says ok.","inputSchema":{"type":"object"}}]}' ;;
    *'"tools/call"'*) body='"result":{"content":[{"type":"text","text":"ok"}]}' ;;
    *) body='"error":{"code":-32601,"message":"Method not found"}' ;;
  esac
  [ -z "$id" ] || echo "{\"jsonrpc\":\"2.0\",\"id\":$id,$body}"
done
