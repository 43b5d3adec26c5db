"""The official Python client, driven as client.mjs is."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

MODES = {"old": "legacy", "new": "2026-07-28"}
PATIENCE = 60


async def sample(context, params):
    content = types.TextContent(type="text", text="a sampled answer")
    return types.CreateMessageResult(role="assistant", model="none", content=content)


async def connect(stack, revision, url=None, token=None, **program):
    if url:
        headers = {"authorization": f"Bearer {token}"}
        http = httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False)
        server = streamable_http_client(url, http_client=await stack.enter_async_context(http))
    else:
        server = StdioServerParameters(**program)
    client = Client(server, mode=MODES[revision], sampling_callback=sample, read_timeout_seconds=PATIENCE)
    await stack.enter_async_context(client)
    await client.list_tools()
    return client


async def main():
    stack = AsyncExitStack()
    while line := await asyncio.to_thread(sys.stdin.readline):
        order, answer = json.loads(line), {}
        try:
            if "tool" in order:
                result = await client.call_tool(order["tool"], order["arguments"])
                answer = result.model_dump(mode="json", by_alias=True)
            elif "revision" in order:
                client = await connect(stack, **order)
            else:
                await stack.aclose()
        except Exception as error:
            answer = {"error": repr(error)}
        print(json.dumps(answer), flush=True)


asyncio.run(main())
