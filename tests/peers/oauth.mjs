// An MCP server behind the official SDK's OAuth router, on loopback. Its user agrees to every login.
// It prints its URL, and then a line for each grant. A refresh token works once.
// POST /expire ends every access token, and POST /revoke every refresh token too.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";

import { DemoInMemoryAuthProvider } from "@modelcontextprotocol/sdk/examples/server/demoInMemoryOAuthProvider.js";
import {
  InvalidGrantError,
  InvalidTokenError,
} from "@modelcontextprotocol/sdk/server/auth/errors.js";
import { requireBearerAuth } from "@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js";
import {
  getOAuthProtectedResourceMetadataUrl,
  mcpAuthRouter,
} from "@modelcontextprotocol/sdk/server/auth/router.js";
import { createMcpExpressApp } from "@modelcontextprotocol/sdk/server/express.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

const app = createMcpExpressApp();
const listener = app.listen(0, "127.0.0.1");
await once(listener, "listening");
const url = new URL(`http://127.0.0.1:${listener.address().port}/mcp`);

class Provider extends DemoInMemoryAuthProvider {
  grants = new Map();

  withRefreshToken(tokens) {
    const refresh_token = randomUUID();
    this.grants.set(refresh_token, this.tokens.get(tokens.access_token));
    return { ...tokens, refresh_token };
  }

  async exchangeAuthorizationCode(...given) {
    const tokens = await super.exchangeAuthorizationCode(...given);
    console.log("login");
    return this.withRefreshToken(tokens);
  }

  async exchangeRefreshToken(_client, token, _scopes, resource) {
    const grant = this.grants.get(token);
    const isGood = this.grants.delete(token) && this.validateResource(resource);
    console.log(isGood ? "refresh" : "refused");
    if (!isGood) throw new InvalidGrantError("that refresh token is spent");
    // A slow answer lets a second sidecar try the same token.
    await sleep(200);
    const access_token = randomUUID();
    this.tokens.set(access_token, grant);
    return this.withRefreshToken({ access_token, token_type: "bearer", expires_in: 3600 });
  }

  async verifyAccessToken(token) {
    if (!this.tokens.has(token)) throw new InvalidTokenError("that token has ended");
    return super.verifyAccessToken(token);
  }
}

const provider = new Provider((resource) => resource?.href === url.href);
app.use(
  mcpAuthRouter({
    provider,
    issuerUrl: new URL(url.origin),
    resourceServerUrl: url,
    scopesSupported: ["notes"],
  }),
);
app.post(["/expire", "/revoke"], (request, response) => {
  provider.tokens.clear();
  if (request.path === "/revoke") provider.grants.clear();
  response.end();
});

const resourceMetadataUrl = getOAuthProtectedResourceMetadataUrl(url);
const guard = requireBearerAuth({
  verifier: provider,
  requiredScopes: ["notes"],
  resourceMetadataUrl,
});
app.post("/mcp", guard, async (request, response) => {
  const server = new McpServer({ name: "notes", version: "1" });
  server.registerTool("whoami", {}, ({ authInfo }) => ({
    content: [{ type: "text", text: `signed in with ${authInfo.token}` }],
  }));
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await server.connect(transport);
  await transport.handleRequest(request, response, request.body);
});
console.log(url.href);
