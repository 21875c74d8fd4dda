"""Takes steps through the official Python client, and prints what it saw.

Usage: client.py legacy|auto STEPS (TARGET | COMMAND ARGUMENT...)
STEPS is a JSON list of [method, params]. "$event_id" stands for that of the last post.
"""

import asyncio
import json
import os
import sys

from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import create_mcp_http_client, streamable_http_client


def server(first, *arguments):
    if arguments:
        return StdioServerParameters(command=first, args=list(arguments), env=dict(os.environ))
    http = create_mcp_http_client(
        headers={"Authorization": f"Bearer {os.environ['KEYSTILE_TOKEN']}"}
    )
    return streamable_http_client(f"{os.environ['KEYSTILE_URL']}/mcp/{first}", http_client=http)


async def main(mode, steps, *route):
    async with Client(server(*route), mode=mode) as client:
        seen = {"version": client.protocol_version, "progress": 0, "results": []}
        seen["server"] = client.server_info.name

        async def count(*_):
            seen["progress"] += 1

        methods = {
            "tools/list": client.list_tools,
            "tools/call": lambda **params: client.call_tool(**params, progress_callback=count),
            "prompts/list": client.list_prompts,
            "prompts/get": client.get_prompt,
            "resources/list": client.list_resources,
            "resources/templates/list": client.list_resource_templates,
            "resources/read": client.read_resource,
            "completion/complete": lambda ref, argument: client.complete(
                types.ResourceTemplateReference(**ref), argument
            ),
        }
        result = {}
        for method, params in json.loads(steps):
            posted = result.get("structuredContent", {}).get("event_id", "")
            filled = json.loads(json.dumps(params).replace("$event_id", posted))
            try:
                answer = await methods[method](**filled)
                result = answer.model_dump(mode="json", by_alias=True, exclude_none=True)
            except MCPError as error:
                result = {"code": error.code}
            seen["results"].append(result)
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
