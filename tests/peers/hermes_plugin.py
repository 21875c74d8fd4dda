"""Calls the plugin as Hermes would, for the events that one scripted turn does not produce."""

import threading
from types import SimpleNamespace

import keystile

hooks = {}
keystile.register(SimpleNamespace(register_hook=hooks.__setitem__))


def fire(event, turn, **members):
    assert hooks[event](turn_id=turn, session_id="s", unknown="CANARY", **members) is None


def review():
    fire("pre_llm_call", "review")
    fire("on_session_end", "review", completed=True)


fire("pre_llm_call", "succeeds")
fire("pre_llm_call", "child", platform="subagent")
thread = threading.Thread(target=review, name="bg-review")
thread.start()
thread.join()
fire("api_request_error", "succeeds")
fire("on_session_end", "succeeds", completed=True)

fire("pre_llm_call", "interrupted")
fire("on_session_end", "interrupted", completed=True, interrupted=True)

fire("pre_llm_call", "fails")
fire("on_session_end", "fails")

fire("pre_llm_call", "gives up")
fire("api_request_error", "gives up")

fire("pre_llm_call", "is shut down")
fire("on_session_end", "", interrupted=True)
