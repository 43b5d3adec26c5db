// The official TypeScript clients, driven by JSON lines: connect, call a tool, or `{}` to close.
// Each line is answered with one, which has `error` if that failed.

import { createInterface } from "node:readline";
import * as modern from "@modelcontextprotocol/client";
import { StdioClientTransport as ModernStdio } from "@modelcontextprotocol/client/stdio";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { CreateMessageRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const revisions = {
  old: {
    Client,
    Stdio: StdioClientTransport,
    Http: StreamableHTTPClientTransport,
    sampling: CreateMessageRequestSchema,
  },
  new: {
    Client: modern.Client,
    Stdio: ModernStdio,
    Http: modern.StreamableHTTPClientTransport,
    sampling: "sampling/createMessage",
    options: { versionNegotiation: { mode: { pin: "2026-07-28" } } },
  },
};

async function connect({ revision, url, token, ...program }) {
  const { Client, Stdio, Http, sampling, options } = revisions[revision];
  const client = new Client({ name: "lane", version: "1" }, { capabilities: { sampling: {} }, ...options });
  client.setRequestHandler(sampling, () => ({
    role: "assistant",
    model: "none",
    content: { type: "text", text: "a sampled answer" },
  }));
  const requestInit = { headers: { authorization: `Bearer ${token}` } };
  await client.connect(url ? new Http(new URL(url), { requestInit }) : new Stdio(program));
  await client.listTools();
  return client;
}

let client;

async function obey(order) {
  if (order.tool) return client.callTool({ name: order.tool, arguments: order.arguments });
  if (order.revision) client = await connect(order);
  else await client.close();
  return {};
}

for await (const line of createInterface({ input: process.stdin })) {
  const answer = await obey(JSON.parse(line)).catch((error) => ({ error: String(error) }));
  console.log(JSON.stringify(answer));
}
