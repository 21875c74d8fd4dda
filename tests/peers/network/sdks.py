"""Calls GitHub with aiohttp, and streams from both models with their makers' SDKs."""

import asyncio

import aiohttp
import anthropic
import openai


async def get_user():
    async with aiohttp.ClientSession() as session:
        response = await session.get("https://api.github.com/user")
        return await response.json()


assert asyncio.run(get_user()) == {"login": "mock"}

messages = [{"role": "user", "content": "Hello"}]
with anthropic.Anthropic().messages.stream(model="m", max_tokens=9, messages=messages) as stream:
    assert "".join(stream.text_stream) == "Done."

chunks = openai.OpenAI().chat.completions.create(model="m", messages=messages, stream=True)
assert [chunk.choices[0].delta.content for chunk in chunks] == ["Done."]
