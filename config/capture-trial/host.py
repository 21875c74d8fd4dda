"""The host's half of the native trial in docs/capture.md. It reads, and changes nothing.

Usage: host.py HOST_FOLDER [KEYSTILE]
"""

import base64
import hashlib
import json
import subprocess
import sys
import uuid
from pathlib import Path
from typing import Any


def main(folder: str, keystile: str = "keystile") -> bool:
    capture = json.loads(Path(folder, "binding.json").read_bytes())["captureRunId"]
    session = f"lba-capture://session/{capture}"
    policy = str(Path(folder, "keystile.toml"))
    command = [keystile, "stdio", "-c", policy, "--var", f"capture={capture}", "actor"]
    outcomes = []

    def check(name: str, passed: object) -> None:
        outcomes.append(bool(passed))
        print("pass" if passed else "FAIL", name, sep="  ")

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as relay:

        def ask(method: str, **params: object) -> dict[str, Any]:
            assert relay.stdin and relay.stdout
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            relay.stdin.write(json.dumps(request).encode() + b"\n")
            relay.stdin.flush()
            return dict(json.loads(relay.stdout.readline() or b"{}"))

        def read(uri: str, member: str) -> str:
            contents = ask("resources/read", uri=uri).get("result", {}).get("contents", [{}])
            return str(contents[0].get(member, ""))

        def refusal(method: str, **params: object) -> str:
            answer = ask(method, **params)
            text = answer.get("result", {}).get("content", [{}])[0].get("text", "")
            ours = json.loads(text) if text.startswith('{"error"') else {}
            return str(answer.get("error", {}).get("data", ours).get("error", {}).get("code"))

        hello = ask("initialize", protocolVersion="2025-06-18", capabilities={})
        check("the VM, its forward, the link and the Actor are accepted", "result" in hello)
        for tool in ("get_host_capabilities", "get_benchmark_series"):
            result = ask("tools/call", name=tool).get("result", {"isError": True})
            check(f"{tool} works", not result.get("isError"))
        check("the session is read", read(session, "text"))
        batch = read(f"{session}/batch?afterFrame=0&afterSample=0&limit=12", "text")
        frames = json.loads(batch or "{}").get("frames", [])
        check("a batch lists frames", frames)
        for frame in frames:
            digest = hashlib.sha256(base64.b64decode(read(frame["uri"], "blob"))).hexdigest()
            check(f"frame {frame['sequence']} is intact", digest == frame["sha256"])

        foreign = f"lba-capture://session/{uuid.uuid4()}"
        for name, found, code in [
            ("the writing tool", refusal("tools/call", name="post_coordination_note"), "denied"),
            ("another tool", refusal("tools/call", name="teardown"), "not_found"),
            ("another method", refusal("prompts/list"), "unsupported"),
            ("another capture", refusal("resources/read", uri=foreign), "not_found"),
            ("a long URI", refusal("resources/read", uri=session + "x" * 2048), "too_large"),
            ("a large body", refusal("tools/call", name="x" * (2 << 20)), "too_large"),
        ]:
            check(f"{name} is refused", found == code)
        check("the link is still up", read(session, "text"))
    return all(outcomes)


if __name__ == "__main__":
    sys.exit(0 if main(*sys.argv[1:]) else 1)
