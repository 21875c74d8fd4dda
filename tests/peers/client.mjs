// Posts, replies and is refused through an official TypeScript client, and prints what it saw.
// Usage, under `keystile run`: client.mjs v1|legacy|auto http|stdio KEYSTILE FORBIDDEN_CHANNEL

const [mode, transportName, keystile, forbiddenChannel] = process.argv.slice(2);
const { KEYSTILE_URL, KEYSTILE_TOKEN } = process.env;

const entries =
  mode === "v1"
    ? ["sdk/client/index.js", "sdk/client/streamableHttp.js", "sdk/client/stdio.js"]
    : ["client", "client/stdio"];
const modules = await Promise.all(entries.map((name) => import(`@modelcontextprotocol/${name}`)));
const sdk = Object.assign({}, ...modules);

const transport =
  transportName === "http"
    ? new sdk.StreamableHTTPClientTransport(new URL(`${KEYSTILE_URL}/mcp/buzz`), {
        requestInit: { headers: { Authorization: `Bearer ${KEYSTILE_TOKEN}` } },
      })
    : new sdk.StdioClientTransport({
        command: keystile,
        args: ["connect", "buzz"],
        env: { KEYSTILE_URL, KEYSTILE_TOKEN },
      });

// The 1.x client tells the negotiated version only to its transport.
let version;
const tellTransport = transport.setProtocolVersion?.bind(transport);
transport.setProtocolVersion = (negotiated) => {
  version = negotiated;
  tellTransport?.(negotiated);
};

const options = mode === "auto" ? { versionNegotiation: { mode } } : {};
const client = new sdk.Client({ name: "peer", version: "1" }, options);
await client.connect(transport);
version = client.getNegotiatedProtocolVersion?.() ?? version;

// Listing first makes the client check each result against the tool's output schema.
const tools = (await client.listTools()).tools.map((tool) => tool.name);
const send = async (args) =>
  (await client.callTool({ name: "send_message", arguments: args })).structuredContent;
const post = await send({ content: "a post 🐝" });
const reply = await send({ content: "a reply", reply_to: post.event_id });
const refusal = await send({ content: "elsewhere", channel: forbiddenChannel });
await client.close();

console.log(JSON.stringify({ version, tools, post, reply, refusal }));
