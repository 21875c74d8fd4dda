"""Tells a Keystile sidecar when Hermes's turns and tools start and end, and in which channel.

Only ids, tool names and outcomes leave Hermes. A thread sends them, so no turn ever waits.
"""

import atexit
import http.client
import json
import logging
import os
import queue
import re
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

from gateway.session_context import get_session_env

Event = dict[str, object]

TIMEOUT_SECONDS = 2.0
MOST_WAITING = 1024

_log = logging.getLogger(__name__)
_events: queue.Queue[Event | None] = queue.Queue(maxsize=MOST_WAITING)
# By session: a turn whose last event was a model error. Hermes reports no end if it gives up.
_faltered: dict[str, str] = {}


class PluginContext(Protocol):
    def register_hook(self, name: str, callback: Callable[..., None]) -> None: ...


def register(ctx: PluginContext) -> None:
    ctx.register_hook("pre_llm_call", _turn_started)
    ctx.register_hook("pre_tool_call", _tool_started)
    ctx.register_hook("post_tool_call", _tool_finished)
    ctx.register_hook("api_request_error", _model_failed)
    ctx.register_hook("on_session_end", _turn_finished)
    ctx.register_hook("on_session_finalize", _session_ended)
    sender = threading.Thread(target=_send_all, name="keystile", daemon=True)
    sender.start()
    atexit.register(_flush, sender)


def _turn_started(
    turn_id: str = "",
    session_id: str = "",
    is_first_turn: bool = False,
    platform: str = "",
    **_: object,
) -> None:
    if platform == "subagent":
        return
    event: Event = {"phase": "turn_started", "turn": turn_id, "session": session_id}
    if get_session_env("HERMES_SESSION_PLATFORM") == "buzz":
        event["channel"] = get_session_env("HERMES_SESSION_CHAT_ID") or None
        trigger = get_session_env("HERMES_SESSION_MESSAGE_ID")
        event["trigger"] = trigger if re.fullmatch("[0-9a-fA-F]{64}", trigger) else None
    _report(**event)
    _report(phase="session_resolved", turn=turn_id, session=session_id, new_session=is_first_turn)


def _tool_started(
    turn_id: str = "", tool_call_id: str = "", tool_name: str = "", **_: object
) -> None:
    _report(phase="tool_started", turn=turn_id, call=tool_call_id or tool_name, tool=tool_name)


def _tool_finished(
    turn_id: str = "",
    tool_call_id: str = "",
    tool_name: str = "",
    status: str = "",
    result: object = None,
    **_: object,
) -> None:
    end = "completed" if status == "ok" and not _exited_badly(result) else "failed"
    _report(phase="tool_finished", turn=turn_id, call=tool_call_id or tool_name, status=end)


def _exited_badly(result: object) -> bool:
    """Hermes calls a command that exits with an error `ok`."""
    try:
        fields = json.loads(result) if isinstance(result, str) else result
    except (ValueError, RecursionError):
        return False
    return isinstance(fields, dict) and bool(fields.get("exit_code"))


def _turn_finished(
    turn_id: str = "",
    session_id: str = "",
    completed: bool = False,
    interrupted: bool = False,
    **_: object,
) -> None:
    if turn_id:
        outcome = "cancelled" if interrupted else "success" if completed else "failed"
        _report(phase="turn_finished", turn=turn_id, outcome=outcome)
    else:
        _session_ended(session_id)


def _session_ended(session_id: str | None = None, **_: object) -> None:
    if session_id:
        _report(phase="session_ended", session=session_id)


def _model_failed(turn_id: str = "", session_id: str = "", **_: object) -> None:
    if turn_id and _is_reported() and len(_faltered) < MOST_WAITING:
        _faltered[session_id] = turn_id


def _is_reported() -> bool:
    # A review runs after a turn under the same session id, and would look like the next one.
    is_review = threading.current_thread().name == "bg-review"
    return not is_review and get_session_env("HERMES_SESSION_PLATFORM") in ("", "buzz")


def _report(**event: object) -> None:
    if not _is_reported():
        return
    for session, turn in list(_faltered.items()):
        if event.get("turn") == turn:
            _faltered.pop(session, "")
        elif event.get("session") == session:
            _faltered.pop(session, "")
            _report(phase="turn_finished", turn=turn, outcome="failed")
    try:
        _events.put_nowait(event)
    except queue.Full:
        _log.debug("the sidecar is behind; an activity event was dropped")


def _send_all() -> None:
    last_problem = None
    while (event := _events.get()) is not None:
        try:
            problem = _send(event)
        except (OSError, ValueError, TypeError, http.client.HTTPException) as error:
            problem = type(error).__name__
        if problem and problem != last_problem:
            _log.warning("activity did not reach Keystile: %s", problem)
        last_problem = problem


def _send(event: Event) -> str | None:
    """Returns what went wrong, if anything."""
    url = os.environ.get("KEYSTILE_URL", "")
    token_file = os.environ.get("KEYSTILE_TOKEN_FILE")
    token = Path(token_file).read_text() if token_file else os.environ.get("KEYSTILE_TOKEN", "")
    if url.startswith("unix:"):
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(TIMEOUT_SECONDS)
        connection.sock.connect(url.removeprefix("unix:"))
    elif re.fullmatch(r"localhost|127(\.\d+){3}|::1", urlsplit(url).hostname or ""):
        connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=TIMEOUT_SECONDS)
    else:
        return "KEYSTILE_URL is not a loopback address or unix:PATH"
    try:
        headers = {"Authorization": f"Bearer {token.strip()}", "Content-Type": "application/json"}
        connection.request("POST", "/v1/activity", json.dumps(event).encode(), headers)
        response = connection.getresponse()
        return None if response.status == 202 else response.read(512).decode()
    finally:
        connection.close()


def _flush(sender: threading.Thread) -> None:
    try:
        _events.put_nowait(None)
    except queue.Full:
        return
    sender.join(TIMEOUT_SECONDS)
