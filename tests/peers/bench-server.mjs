// A stdio server on the official SDK, for the benchmark: `echo`, and 1 MiB of source text.

import { readFileSync } from "node:fs";

import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import * as types from "@modelcontextprotocol/sdk/types.js";

const SIZE = 1 << 20;
const source = readFileSync(new URL(import.meta.url), "utf8");
const text = source.repeat(SIZE / source.length + 1).slice(0, SIZE);

const server = new Server(
  { name: "bench", version: "1" },
  { capabilities: { tools: {}, resources: {} } },
);
const handlers = [
  [
    types.ListToolsRequestSchema,
    () => ({ tools: [{ name: "echo", inputSchema: { type: "object" } }] }),
  ],
  [
    types.CallToolRequestSchema,
    ({ params }) => ({ content: [{ type: "text", text: params.arguments.path }] }),
  ],
  [
    types.ListResourcesRequestSchema,
    () => ({ resources: [{ name: "text", uri: `blob://size/${SIZE}` }] }),
  ],
  [types.ListResourceTemplatesRequestSchema, () => ({ resourceTemplates: [] })],
  [
    types.ReadResourceRequestSchema,
    ({ params }) => ({ contents: [{ uri: params.uri, mimeType: "text/plain", text }] }),
  ],
];
for (const [schema, handler] of handlers) server.setRequestHandler(schema, handler);
await server.connect(new StdioServerTransport());
