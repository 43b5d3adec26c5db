"""An ordinary ASGI app. The lane fills in `fault`."""

import asyncio
import json
import os

fault = "FAULT"
if fault == "Exits":
    raise RuntimeError("no such setting")


async def app(scope, receive, send):
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body")
    if scope["path"] == "/slow":
        await asyncio.sleep(0.5)
    failing = {"FailsVerify": ["/smoke"], "Answers500": ["/", "/slow", "/echo"]}.get(fault, [])
    page = {"version": os.environ["UPKEEP_VERSION"], "body": body.decode()}
    await send({"type": "http.response.start", "status": 500 if scope["path"] in failing else 200})
    await send({"type": "http.response.body", "body": json.dumps(page).encode()})
