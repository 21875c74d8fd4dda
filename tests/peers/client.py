"""Posts, replies and is refused through the official Python client, and prints what it saw.

Usage, under `keystile run`: client.py legacy|auto http|stdio KEYSTILE FORBIDDEN_CHANNEL
"""

import asyncio
import json
import os
import sys

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client


def server(transport, keystile):
    env = {name: os.environ[name] for name in ("KEYSTILE_URL", "KEYSTILE_TOKEN")}
    if transport == "stdio":
        return StdioServerParameters(command=keystile, args=["connect", "buzz"], env=env)
    http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {env['KEYSTILE_TOKEN']}"})
    return streamable_http_client(f"{env['KEYSTILE_URL']}/mcp/buzz", http_client=http)


async def main(mode, transport, keystile, forbidden_channel):
    async with Client(server(transport, keystile), mode=mode) as client:

        async def send(**arguments):
            return (await client.call_tool("send_message", arguments)).structured_content

        seen = {"version": client.protocol_version}
        seen["tools"] = [tool.name for tool in (await client.list_tools()).tools]
        seen["post"] = await send(content="a post 🐝")
        seen["reply"] = await send(content="a reply", reply_to=seen["post"]["event_id"])
        seen["refusal"] = await send(content="elsewhere", channel=forbidden_channel)
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
