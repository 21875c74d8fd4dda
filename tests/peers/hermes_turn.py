"""Has the real Hermes run one turn with one tool call, on a scripted model, and prints its answer.

Usage, under `keystile run`: hermes_turn.py KEYSTILE CONFIG_FOLDER hooks|plugin SCRIPT
SCRIPT is the exit code of the tool's command, or `refuse` for a model that answers 401.
"""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

keystile, config, route, script = sys.argv[1:]


def next_message(messages):
    outputs = [message["content"] for message in messages if message["role"] == "tool"]
    if outputs:
        ran = "CANARY-42" in outputs[0]
        return {"role": "assistant", "content": "CANARY-answer" if ran else outputs[0]}, "stop"
    command = json.dumps({"command": f"echo CANARY-$((6 * 7)); (exit {script})"})
    function = {"name": "terminal", "arguments": command}
    call = {"index": 0, "id": "CANARY-call", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"


class Model(BaseHTTPRequestHandler):
    """Also the proxy for all else that Hermes would fetch, which it refuses."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/chat/completions" or script == "refuse":
            self.send_error(401 if script == "refuse" else 404)
            return
        message, reason = next_message(request["messages"])
        streams = request.get("stream")
        choice = {"index": 0, "delta" if streams else "message": message, "finish_reason": reason}
        body = json.dumps({"id": "1", "created": 1, "model": "scripted", "choices": [choice]})
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
        self.end_headers()
        self.wfile.write((f"data: {body}\n\ndata: [DONE]\n\n" if streams else body).encode())

    def log_message(self, *_):
        pass


model = ThreadingHTTPServer(("127.0.0.1", 0), Model)
threading.Thread(target=model.serve_forever, daemon=True).start()
url = f"http://127.0.0.1:{model.server_port}"

home = Path("hermes-home").absolute()
home.mkdir()
settings = f"""
model: {{provider: custom, default: scripted, base_url: "{url}/v1", context_length: 200000}}
security: {{tirith_enabled: false, allow_lazy_installs: false}}
"""
if route == "hooks":
    settings += Path(config, "hooks/hermes.yaml").read_text()
else:
    shutil.copytree(Path(config, "hermes-plugin"), home / "plugins")
    settings += "plugins: {enabled: [keystile]}\n"
(home / "config.yaml").write_text(settings)

os.environ.update(HOME=str(home), HERMES_HOME=str(home), OPENAI_API_KEY="unused")
os.environ.update(HTTP_PROXY=url, HTTPS_PROXY=url, NO_PROXY="127.0.0.1")
os.environ["PATH"] = f"{Path(keystile).parent}:{os.environ['PATH']}"
hermes = [Path(sys.executable).with_name("hermes"), "chat", "--accept-hooks", "--yolo", "--quiet"]
subprocess.run([*hermes, "--toolsets", "terminal", "--query", "CANARY-prompt"], check=True)
