// A stdio server with the tools, prompts and resources that the conformance suite calls for.
// It knows nothing of HTTP, so all that the suite finds there is upkeep's. With the argument `old`
// it knows nothing of the stateless revision either.

import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import * as tasks from "./tasks.mjs";

const REVISION = "2026-07-28";
const META = "io.modelcontextprotocol/";
const serverInfo = { name: "subject", version: "1" };
const changing = { listChanged: true };
const capabilities = { tools: changing, prompts: changing, resources: { subscribe: true }, logging: {}, completions: {} };

const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const notify = (method, params) => send({ method: `notifications/${method}`, params });
const refuse = (code, message, data) => Promise.reject({ code, message, data });
const isNew = (params) => process.argv[2] !== "old" && params._meta?.[`${META}protocolVersion`];
const tooOld = () => refuse(-32603, "this takes the stateless revision");
const declared = (params) => params._meta?.[`${META}clientCapabilities`] ?? {};

const text = (text) => ({ type: "text", text });
const say = (words) => ({ content: [text(typeof words === "string" ? words : JSON.stringify(words))] });
const bytes = Buffer.from("bytes").toString("base64");
const image = { type: "image", mimeType: "image/png", data: bytes };
const embedded = (uri) => ({ type: "resource", resource: { uri, mimeType: "text/plain", text: "inside" } });
const string = { type: "string" };

// What a server may ask of a client, and how each kind of revision asks.
const form = (properties, message = "Fill this in") => ({
  method: "elicitation/create",
  params: { message, requestedSchema: { type: "object", properties } },
});
const sampling = (prompt = "Go on") => ({
  method: "sampling/createMessage",
  params: { messages: [{ role: "user", content: text(prompt) }], maxTokens: 100 },
});
const roots = { method: "roots/list", params: {} };
const name = form({ name: string });

const asked = [];
const ask = (request) => new Promise((resolve) => send({ id: asked.push(resolve), ...request })).then(say);

function given(params, inputRequests, requestState, then = () => say(["state-ok", params.inputResponses])) {
  if (!isNew(params)) return tooOld();
  const isAnswered = (key) => typeof params.inputResponses?.[key] === "object" && params.inputResponses[key];
  if (!Object.keys(inputRequests).every(isAnswered)) return { resultType: "input_required", inputRequests, requestState };
  return params.requestState === requestState ? then() : refuse(-32602, "the state is not mine");
}

const listens = new Map();
function changed(family) {
  if (!listens.size) notify(`${family}/list_changed`, {});
  for (const [id, filter] of listens) {
    if (filter[`${family}ListChanged`]) notify(`${family}/list_changed`, { _meta: { [`${META}subscriptionId`]: id } });
  }
  return say("changed");
}

async function inSteps(report) {
  for (const step of [0, 50, 100]) await sleep(20).then(() => report(step));
  return say("done");
}
const logging = (params) =>
  inSteps((step) => (!isNew(params) || params._meta[`${META}logLevel`]) && notify("message", { level: "info", data: step }));

const options = ["a", "b", "c"];
const titled = options.map((option) => ({ const: option, title: option.toUpperCase() }));

const tools = {
  simple_text: () => say("plain"),
  image_content: () => ({ content: [image] }),
  audio_content: () => ({ content: [{ type: "audio", mimeType: "audio/wav", data: bytes }] }),
  embedded_resource: () => ({ content: [embedded("test://embedded-resource")] }),
  multiple_content_types: () => ({ content: [text("mixed"), image, embedded("test://mixed")] }),
  error_handling: () => ({ ...say("on purpose"), isError: true }),
  tool_with_logging: logging,
  logging_tool: logging,
  tool_with_progress: ({ _meta: { progressToken } = {} }) =>
    inSteps((progress) => progressToken !== undefined && notify("progress", { progressToken, progress, total: 100 })),
  sampling: (params) => ask(sampling(params.arguments.prompt)),
  elicitation: (params) => ask(form({ username: string, email: string }, params.arguments.message)),
  elicitation_sep1034_defaults: () =>
    ask(form({
      name: { ...string, default: "John Doe" },
      age: { type: "integer", default: 30 },
      score: { type: "number", default: 95.5 },
      status: { ...string, enum: ["active", "inactive", "pending"], default: "active" },
      verified: { type: "boolean", default: true },
    })),
  elicitation_sep1330_enums: () =>
    ask(form({
      untitledSingle: { ...string, enum: options },
      titledSingle: { ...string, oneOf: titled },
      legacyEnum: { ...string, enum: options, enumNames: options },
      untitledMulti: { type: "array", items: { ...string, enum: options } },
      titledMulti: { type: "array", items: { anyOf: titled } },
    })),
  header: () => say("mirrored"),
  trigger_tool_change: () => changed("tools"),
  trigger_prompt_change: () => changed("prompts"),
  missing_capability: (params) =>
    declared(params).sampling ? say("able") : refuse(-32021, "unable", { requiredCapabilities: { sampling: {} } }),
  streaming_elicitation: (params) => (isNew(params) ? given(params, { user_name: name }) : ask(name)),
  input_required_result_elicitation: (params) => given(params, { user_name: name }),
  input_required_result_sampling: (params) => given(params, { capital_question: sampling() }),
  input_required_result_list_roots: (params) => given(params, { client_roots: roots }),
  input_required_result_request_state: (params) => given(params, { confirm: name }, "kept"),
  input_required_result_tampered_state: (params) => given(params, { confirm: name }, "kept"),
  input_required_result_multiple_inputs: (params) =>
    given(params, { user_name: name, greeting: sampling(), client_roots: roots }, "kept"),
  input_required_result_multi_round: (params) =>
    params.requestState === "second"
      ? given(params, { step2: name }, "second")
      : given(params, { step1: name }, "first", () => given({ _meta: params._meta }, { step2: name }, "second")),
  input_required_result_capabilities: (params) =>
    given(params, declared(params).elicitation ? { user_name: name } : { greeting: sampling() }),
};

const job = (work, inputRequests) => (params) => {
  if (!isNew(params)) return tooOld();
  return tasks.isOffered(params) ? tasks.create(() => work(params), inputRequests?.()) : work(params);
};
const onlyAsTask = (tool) => (params) => (tasks.isOffered(params) ? tool(params) : tasks.unable());

// The suite names these with no `test_` in front.
const bareTools = {
  json_schema_2020_12_tool: () => say("plain"),
  greet: (params) => say(`Hello, ${params.arguments.name}!`),
  slow_compute: job((params) => sleep(params.arguments.seconds * 1000, say("done"), { ref: false })),
  failing_job: onlyAsTask(job(tools.error_handling)),
  protocol_error_job: job(() => refuse(-32603, "on purpose")),
  confirm_delete: job(tools.simple_text, () => ({ confirm: name })),
  multi_input: job(tools.simple_text, () => ({ first: name, second: name })),
};
tools.tool_with_task = onlyAsTask((params) =>
  given(params, { user_name: name }, undefined, () => tasks.create(() => say(params.inputResponses))),
);

const schemas = {
  header: { properties: { region: { ...string, "x-mcp-header": "Region" } } },
  json_schema_2020_12_tool: {
    $schema: "https://json-schema.org/draft/2020-12/schema",
    $defs: { address: { $anchor: "addressDef", type: "object" } },
    properties: { address: { $ref: "#/$defs/address" }, phone: string, email: string },
    allOf: [{ anyOf: [{ required: ["phone"] }, { required: ["email"] }] }],
    if: { required: ["address"] },
    then: { required: ["phone"] },
    else: { required: ["email"] },
    additionalProperties: false,
  },
};

const prompt = (...contents) => ({ messages: contents.map((content) => ({ role: "user", content })) });
const prompts = {
  simple_prompt: () => prompt(text("plain")),
  prompt_with_arguments: (params) => prompt(text(JSON.stringify(params.arguments))),
  prompt_with_embedded_resource: (params) => prompt(embedded(params.arguments.resourceUri)),
  prompt_with_image: () => prompt(image),
  input_required_result_prompt: (params) => given(params, { user_context: name }, undefined, () => prompt(text("told"))),
};

const resources = {
  "test://static-text": { mimeType: "text/plain", text: "plain" },
  "test://static-binary": { mimeType: "image/png", blob: bytes },
  "test://template/123/data": { mimeType: "application/json", text: '{"id": "123"}' },
};

const entries = (table, more) => Object.keys(table).map((key) => ({ name: `test_${key}`, description: key, ...more?.(key) }));
const described = (key) => ({ inputSchema: { type: "object", ...schemas[key] } });
const run = (table, params) => table[params.name?.replace("test_", "")]?.(params) ?? refuse(-32602, "no such name");

const common = {
  "tools/list": () => ({
    tools: [...entries(tools, described), ...entries(bareTools, (name) => ({ name, ...described(name) }))],
  }),
  "tools/call": (params) => run({ ...tools, ...bareTools }, params),
  "prompts/list": () => ({ prompts: entries(prompts) }),
  "prompts/get": (params) => run(prompts, params),
  "resources/list": () => ({ resources: entries(resources, (uri) => ({ uri })) }),
  "resources/templates/list": () => ({ resourceTemplates: [{ name: "data", uriTemplate: "test://template/{id}/data" }] }),
  "resources/read": ({ uri, ...params }) =>
    resources[uri] ? { contents: [{ uri, ...resources[uri] }] } : refuse(isNew(params) ? -32602 : -32002, "not found", { uri }),
  "completion/complete": () => ({ completion: { values: [] } }),
};
const nothing = () => ({});
const old = {
  ...common,
  initialize: ({ protocolVersion }) => ({ protocolVersion, capabilities, serverInfo }),
  ping: nothing,
  "logging/setLevel": nothing,
  "resources/subscribe": nothing,
  "resources/unsubscribe": nothing,
};
const modern = {
  ...common,
  ...tasks.methods,
  "server/discover": () => ({ supportedVersions: [REVISION], capabilities: { ...capabilities, extensions: tasks.extensions } }),
  "subscriptions/listen": ({ notifications }, id) => {
    listens.set(id, notifications);
    notify("subscriptions/acknowledged", { _meta: { [`${META}subscriptionId`]: id }, notifications });
    return new Promise(nothing);
  },
};

async function answer(method, params, id) {
  const requested = isNew(params);
  if (requested && requested !== REVISION) return refuse(-32022, "unsupported", { supported: [REVISION], requested });
  const result = await ((requested ? modern : old)[method]?.(params, id) ?? refuse(-32601, "no such method"));
  if (!requested) return result;
  const caching = /list|read|discover/.test(method) && { ttlMs: 0, cacheScope: "public" };
  return { resultType: "complete", _meta: { [`${META}serverInfo`]: serverInfo }, ...caching, ...result };
}

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params = {}, result, error } = JSON.parse(line);
  if (!method) asked[id - 1](result ?? error);
  else if (id === undefined) listens.delete(params.requestId);
  else answer(method, params, id).then((result) => send({ id, result }), (error) => send({ id, error }));
}
