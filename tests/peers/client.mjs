// Takes steps through an official TypeScript client, and prints what it saw.
// Usage: client.mjs v1|legacy|auto STEPS (TARGET | COMMAND ARGUMENT...)
// STEPS is a JSON list of [method, params]. "$event_id" stands for that of the last post.
// With PEER_ANSWERS set, it offers elicitation, roots and sampling.

const [mode, steps, ...route] = process.argv.slice(2);
const { KEYSTILE_URL, KEYSTILE_TOKEN, PEER_ANSWERS } = process.env;

const entries =
  mode === "v1"
    ? ["sdk/client/index.js", "sdk/client/streamableHttp.js", "sdk/client/stdio.js", "sdk/types.js"]
    : ["client", "client/stdio"];
const modules = await Promise.all(entries.map((name) => import(`@modelcontextprotocol/${name}`)));
const sdk = Object.assign({}, ...modules);

const [first, ...args] = route;
const transport =
  args.length === 0
    ? new sdk.StreamableHTTPClientTransport(new URL(`${KEYSTILE_URL}/mcp/${first}`), {
        requestInit: { headers: { Authorization: `Bearer ${KEYSTILE_TOKEN}` } },
      })
    : new sdk.StdioClientTransport({ command: first, args, env: process.env });

// The 1.x client tells the negotiated version only to its transport.
let version;
const tellTransport = transport.setProtocolVersion?.bind(transport);
transport.setProtocolVersion = (negotiated) => {
  version = negotiated;
  tellTransport?.(negotiated);
};

const options = mode === "auto" ? { versionNegotiation: { mode } } : {};
if (PEER_ANSWERS)
  options.capabilities = { elicitation: { form: {}, url: {} }, roots: {}, sampling: {} };
const client = new sdk.Client({ name: "peer", version: "1" }, options);
const filledIn = { name: "from-the-user", interpretation: "from-the-user" };
const answers = [
  [
    "elicitation/create",
    sdk.ElicitRequestSchema,
    ({ params }) => ({ action: "accept", ...(params.mode !== "url" && { content: filledIn }) }),
  ],
  [
    "roots/list",
    sdk.ListRootsRequestSchema,
    () => ({ roots: [{ uri: "file:///from-the-roots" }] }),
  ],
  [
    "sampling/createMessage",
    sdk.CreateMessageRequestSchema,
    () => ({ role: "assistant", model: "m", content: { type: "text", text: "from-the-model" } }),
  ],
];
for (const [method, schema, answer] of PEER_ANSWERS ? answers : []) {
  client.setRequestHandler(mode === "v1" ? schema : method, answer);
}
await client.connect(transport);
version = client.getNegotiatedProtocolVersion?.() ?? version;

let progress = 0;
const watched = { onprogress: () => progress++ };
const methods = {
  "tools/list": () => client.listTools(),
  "tools/call": (params) =>
    mode === "v1" ? client.callTool(params, undefined, watched) : client.callTool(params, watched),
  "prompts/list": () => client.listPrompts(),
  "prompts/get": (params) => client.getPrompt(params),
  "resources/list": () => client.listResources(),
  "resources/templates/list": () => client.listResourceTemplates(),
  "resources/read": (params) => client.readResource(params),
  "completion/complete": (params) => client.complete(params),
};

const results = [];
for (const [method, params] of JSON.parse(steps)) {
  const posted = results.at(-1)?.structuredContent?.event_id;
  const filled = JSON.parse(JSON.stringify(params).replace("$event_id", posted));
  results.push(await methods[method](filled).catch(({ code }) => ({ code })));
}
const server = client.getServerVersion().name;
await client.close();

console.log(JSON.stringify({ version, server, progress, results }));
