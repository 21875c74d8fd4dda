"""Peak memory of each end of the capture relay while it passes the largest legal frames.

Usage, on Linux: cargo build --release && python3 benches/capture_memory.py target/release/keystile
Exits with 1 if an end reaches 64 MiB. With `--actor`, this file is a mock for the Actor.
"""

import base64
import hashlib
import json
import random
import struct
import subprocess
import sys
import tempfile
import uuid
import zlib
from pathlib import Path
from typing import Any

MIB = 1 << 20
FRAME_SIZE, LIMIT = 8 * MIB, 64 * MIB
READS = 24


def largest_frame() -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        checked = kind + data
        return struct.pack(">I", len(data)) + checked + struct.pack(">I", zlib.crc32(checked))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1920, 1080, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", random.Random(1).randbytes(FRAME_SIZE - 57))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def play_actor(blob: str) -> None:
    for request in map(json.loads, sys.stdin):
        result: dict[str, Any] = {"resourceTemplates": []}
        if request["method"] == "initialize":
            result = {
                "protocolVersion": "2025-06-18",
                "capabilities": {"resources": {}},
                "serverInfo": {"name": "labview-benchmark-actor", "version": "1"},
            }
        elif request["method"] == "resources/read":
            item = {"uri": request["params"]["uri"], "mimeType": "image/png", "blob": blob}
            result = {"contents": [item]}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


def edit(path: Path, changes: dict[str, str]) -> None:
    text = path.read_text()
    for old, new in changes.items():
        text = text.replace(old, new)
    path.write_text(text + '\n[log]\nformat = "json"\naudit = "audit.jsonl"\n')


def prepare(keystile: str, folder: Path, capture: str) -> None:
    vm, revision = str(uuid.uuid4()), "0" * 40
    options = f"--extension . --vm {vm} --capture {capture} --run 1 --revision {revision}"
    options += f" --actor-version 1 --contract {'0' * 64}"
    command = [keystile, "capture", "prepare", "--out", str(folder), *options.split()]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    guest, script = folder / "guest", json.dumps(str(Path(__file__).resolve()))
    (guest / "vm.uuid").write_text(vm)
    changes = {
        "0.0.0.0:7452": "127.0.0.1:0",
        "tools =": "# tools =",
        "10.0.2.2": "127.0.0.1",
        '"smbios"': '{ file = "vm.uuid" }',
        '"node"': json.dumps(sys.executable),
        '"./out/mcp/runBenchmarkActorMcpServer.js"': f'{script}, "--actor"',
        '"./out/**", "./media/**"': script,
    }
    edit(guest / "keystile.toml", changes)
    pin = [keystile, "pin", "actor", "--revision", revision]
    subprocess.run(pin, cwd=guest, check=True, stdout=subprocess.DEVNULL)


def peak(process: subprocess.Popen[str]) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def measure(keystile: str, frame: bytes, at_once: int) -> dict[str, int]:
    capture, blob = str(uuid.uuid4()), base64.b64encode(frame).decode()
    uri = f"lba-capture://session/{capture}/frame/1?sha256={hashlib.sha256(frame).hexdigest()}"
    read = {"jsonrpc": "2.0", "id": 1, "method": "resources/read", "params": {"uri": uri}}
    with tempfile.TemporaryDirectory() as name:
        folder, pipe = Path(name), subprocess.PIPE
        prepare(keystile, folder, capture)
        guest = subprocess.Popen([keystile, "serve"], cwd=folder / "guest", stderr=pipe, text=True)
        try:
            log = map(json.loads, guest.stderr or [])
            address = next(line["address"] for line in log if line.get("door") == "link")
            policy = folder / "host/keystile.toml"
            edit(policy, {"127.0.0.1:17452": address, '"virtualbox"': '"off"'})
            stdio = [keystile, "stdio", "-c", str(policy), "--var", f"capture={capture}", "actor"]
            quiet = subprocess.DEVNULL
            with subprocess.Popen(stdio, stdin=pipe, stdout=pipe, stderr=quiet, text=True) as host:
                assert host.stdin and host.stdout
                for _ in range(READS // at_once):
                    host.stdin.write(f"{json.dumps(read)}\n" * at_once)
                    host.stdin.flush()
                    for _ in range(at_once):
                        answer = json.loads(host.stdout.readline())
                        assert answer["result"]["contents"][0]["blob"] == blob
                return {"guest": peak(guest), "host": peak(host)}
        finally:
            guest.terminate()
            guest.wait()


def main(argument: str) -> bool:
    frame = largest_frame()
    if argument == "--actor":
        play_actor(base64.b64encode(frame).decode())
        return True
    peaks = []
    for at_once in (1, 8):
        for end, size in measure(str(Path(argument).resolve()), frame, at_once).items():
            ratio = size / FRAME_SIZE
            print(f"{at_once} at once, {end:5}: {size / MIB:5.1f} MiB, {ratio:.1f} times the frame")
            peaks.append(size)
    return max(peaks) < LIMIT


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1]) else 1)
