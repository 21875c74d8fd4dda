// A stdio server with the tools, prompts and resources that the conformance suite asks for.
// Usage: fixture.mjs handshake|stateless

import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

import { confirm, defaults, enums, form, roots, sampling } from "./questions.mjs";

const isStateless = process.argv[2] === "stateless";
const META = "io.modelcontextprotocol/";
const PNG =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const notify = (name, params) => send({ method: `notifications/${name}`, params });
const fail = (code, message, data) => {
  throw { code, message, data };
};

const text = (text) => ({ type: "text", text });
const image = { type: "image", mimeType: "image/png", data: PNG };
const embedded = (uri) => ({
  type: "resource",
  resource: { uri, mimeType: "text/plain", text: "embedded" },
});
const says = (...content) => ({ content });
const asks = (...blocks) => ({ messages: blocks.map((content) => ({ role: "user", content })) });

const listens = new Map();
function announce(kind) {
  if (!isStateless) notify(`${kind}/list_changed`, {});
  for (const [id, filter] of listens) {
    const params = { _meta: { [`${META}subscriptionId`]: id } };
    if (filter[`${kind}ListChanged`]) notify(`${kind}/list_changed`, params);
  }
  return says(text("announced"));
}

async function thrice(step) {
  for (const progress of [0, 50, 100]) {
    step(progress);
    await sleep(20);
  }
  return says(text("done"));
}

const logs = ({ _meta }) =>
  thrice((data) => {
    if (!isStateless || _meta[`${META}logLevel`]) notify("message", { level: "info", data });
  });

const awaited = new Map();
async function askNow(question) {
  const id = `ask-${awaited.size}`;
  send({ id, ...question });
  const { result, error } = await new Promise((resolve) => awaited.set(id, resolve));
  return error ? fail(-32603, error.message) : result;
}

// Asks each round of questions as this protocol version does, and returns what the last one was told.
const asking =
  (rounds, reply = says) =>
  async ({ requestState = "0", inputResponses = {} }) => {
    const told = (answers) => reply(text(`state-ok ${JSON.stringify(answers)}`));
    if (!isStateless) {
      const answers = {};
      for (const [key, question] of rounds.flatMap(Object.entries))
        answers[key] = await askNow(question);
      return told(answers);
    }
    const isAnswered = Object.keys(rounds[requestState]).every(
      (key) => inputResponses[key]?.constructor === Object,
    );
    const next = Number(requestState) + isAnswered;
    if (next === rounds.length) return told(inputResponses);
    return { resultType: "input_required", inputRequests: rounds[next], requestState: `${next}` };
  };

const tools = {
  test_simple_text: () => says(text("simple")),
  test_image_content: () => says(image),
  test_audio_content: () => says({ type: "audio", mimeType: "audio/wav", data: "UklGRg==" }),
  test_embedded_resource: () => says(embedded("test://embedded-resource")),
  test_multiple_content_types: () => says(text("mixed"), image, embedded("test://mixed")),
  test_error_handling: () => ({ ...says(text("it failed")), isError: true }),
  test_tool_with_logging: logs,
  test_logging_tool: logs,
  test_tool_with_progress: ({ _meta: { progressToken } = {} }) =>
    thrice((progress) => notify("progress", { progressToken, progress, total: 100 })),
  test_custom_headers: () => says(text("mirrored")),
  test_missing_capability: () =>
    fail(-32021, "needs sampling", { requiredCapabilities: { sampling: {} } }),
  test_trigger_tool_change: () => announce("tools"),
  test_trigger_prompt_change: () => announce("prompts"),
  test_sampling: asking([{ sampling }]),
  test_elicitation: asking([{ user: form("username", "email") }]),
  test_elicitation_sep1034_defaults: asking([{ defaults }]),
  test_elicitation_sep1330_enums: asking([{ enums }]),
  test_streaming_elicitation: () => says(text("elicitation was not declared")),
  test_input_required_result_sampling: asking([{ capital_question: sampling }]),
  test_input_required_result_capabilities: asking([{ sampling }]),
  test_input_required_result_list_roots: asking([{ client_roots: roots }]),
  test_input_required_result_elicitation: asking([{ user_name: form("name") }]),
  test_input_required_result_request_state: asking([{ confirm }]),
  test_input_required_result_multiple_inputs: asking([
    { user_name: form("name"), greeting: sampling, client_roots: roots },
  ]),
  test_input_required_result_multi_round: asking([
    { step1: form("name") },
    { step2: form("color") },
  ]),
  test_input_required_result_tampered_state: asking([{ confirm }]),
};
const mirrored = { region: { type: "string", "x-mcp-header": "Region" } };

const prompts = {
  test_simple_prompt: () => asks(text("simple")),
  test_prompt_with_arguments: ({ arguments: { arg1, arg2 } }) => asks(text(`${arg1} and ${arg2}`)),
  test_prompt_with_embedded_resource: ({ arguments: { resourceUri } }) =>
    asks(embedded(resourceUri)),
  test_prompt_with_image: () => asks(image, text("describe it")),
  test_input_required_result_prompt: asking([{ user_context: form("context") }], asks),
};

const resources = {
  "test://static-text": { mimeType: "text/plain", text: "static" },
  "test://static-binary": { mimeType: "image/png", blob: PNG },
  "test://watched-resource": { mimeType: "text/plain", text: "watched" },
};

function read({ uri }) {
  const [, id] = uri.match(/^test:\/\/template\/(\w+)\/data$/) ?? [];
  const found = id ? { mimeType: "text/plain", text: `data of ${id}` } : resources[uri];
  if (!found) fail(isStateless ? -32602 : -32002, "Resource not found", { uri });
  return { contents: [{ uri, ...found }] };
}

const describe = (all, more = () => ({})) =>
  Object.keys(all).map((name) => ({ name, description: name, ...more(name) }));
const schema = (name) => ({
  inputSchema: { type: "object", properties: name === "test_custom_headers" ? mirrored : {} },
});
const lookUp = (all, name) => all[name] ?? fail(-32602, "Unknown name");

const serverInfo = { name: "fixture", version: "1" };
const capabilities = {
  tools: { listChanged: true },
  prompts: { listChanged: true },
  resources: { subscribe: true },
  completions: {},
  logging: {},
};

const ofThisVersion = isStateless
  ? {
      "server/discover": () => ({ supportedVersions: ["2026-07-28"], capabilities }),
      "subscriptions/listen": ({ notifications }, id) => {
        listens.set(id, notifications);
        const _meta = { [`${META}subscriptionId`]: id };
        notify("subscriptions/acknowledged", { notifications, _meta });
        return new Promise(() => {});
      },
    }
  : {
      initialize: () => ({ protocolVersion: "2025-11-25", capabilities, serverInfo }),
      "logging/setLevel": () => ({}),
      "resources/subscribe": () => ({}),
      "resources/unsubscribe": () => ({}),
    };

const methods = {
  ...ofThisVersion,
  "tools/list": () => ({ tools: describe(tools, schema) }),
  "tools/call": (params) => lookUp(tools, params.name)(params),
  "prompts/list": () => ({ prompts: describe(prompts) }),
  "prompts/get": (params) => lookUp(prompts, params.name)(params),
  "resources/list": () => ({ resources: describe(resources, (uri) => ({ uri })) }),
  "resources/templates/list": () => ({
    resourceTemplates: [{ name: "template", uriTemplate: "test://template/{id}/data" }],
  }),
  "resources/read": read,
  "completion/complete": () => ({ completion: { values: ["testing"] } }),
};

async function answer({ id, method, params = {} }) {
  try {
    const result = await (methods[method] ?? fail(-32601, "Method not found"))(params, id);
    const envelope = { resultType: "complete", _meta: { [`${META}serverInfo`]: serverInfo } };
    send({ id, result: { ...(isStateless && envelope), ...result } });
  } catch (error) {
    send({ id, error });
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const message = JSON.parse(line);
  if (!message.method) awaited.get(message.id)(message);
  else if ("id" in message) answer(message);
  else if (message.method === "notifications/cancelled") listens.delete(message.params.requestId);
}
