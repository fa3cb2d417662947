// A real authorization server, an MCP server that trusts it, and a browser that signs in.
import { createPublicKey, generateKeyPairSync, verify } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "oidc-provider";
import { expect, onTestFinished } from "vitest";
import { startMcp } from "../../support/mcp.ts";
import { sluice } from "../../support/process.ts";

const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

export const SERVICE = { clientId: "service", clientSecret: "the+secret/of the:service=" };

/**
 * `oidc-provider` on loopback, which rotates refresh tokens and revokes a grant if one is used
 * twice. Set `before(request, response)` to delay a request, or to answer it by returning true.
 */
export async function startIssuer({ clients = [], accessTokenTTL = 600 } = {}) {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const host = `127.0.0.1:${server.address().port}`;
  const provider = new Provider(`http://${host}`, {
    jwks: { keys: [privateKey.export({ format: "jwk" })] },
    cookies: { keys: ["a key for the test's cookies"] },
    scopes: ["offline_access", "read", "write"],
    rotateRefreshToken: true,
    clients: [...clients, {
      client_id: SERVICE.clientId,
      client_secret: SERVICE.clientSecret,
      grant_types: ["client_credentials"],
      response_types: [],
    }],
    features: {
      clientCredentials: { enabled: true },
      registration: { enabled: true },
      resourceIndicators: {
        enabled: true,
        getResourceServerInfo: (_, audience) => ({
          scope: "read write",
          audience,
          accessTokenFormat: "jwt",
          accessTokenTTL,
        }),
      },
    },
  });
  const issuer = { host, url: `http://${host}`, paths: [], grants: [], refusals: [], tokens: [] };
  provider.on("grant.success", ({ oidc, body }) => {
    issuer.grants.push(oidc.params.grant_type);
    issuer.tokens.push(...[body.access_token, body.refresh_token].filter(Boolean));
  });
  provider.on("grant.error", (_, { error }) => issuer.refusals.push(error));
  const answer = provider.callback();
  server.on("request", async (request, response) => {
    issuer.paths.push(request.url.replace(/\?.*/, ""));
    if (!(await issuer.before?.(request, response))) await answer(request, response);
  });
  return issuer;
}

function claimsOf(token) {
  const [header, payload = "", signature = ""] = token.split(".");
  const signed = Buffer.from(`${header}.${payload}`);
  const key = createPublicKey(privateKey);
  const isSigned = verify("sha256", signed, key, Buffer.from(signature, "base64url"));
  return isSigned ? JSON.parse(Buffer.from(payload, "base64url")) : undefined;
}

const tokenIn = (headers) => headers.authorization?.replace("Bearer ", "") ?? "";

/**
 * An MCP server that wants the issuer's tokens. `whoami` gives the token's subject, `echo` gives the
 * token, and `write` needs that scope. `revokeTokens` makes it refuse those issued so far.
 */
export async function startProtectedMcp(issuer, options = {}) {
  const revoked = new Set();
  const seen = { issuer: issuer.url, tokens: new Set(), refusedCalls: 0 };
  const subject = (_, { requestInfo }) => claimsOf(tokenIn(requestInfo.headers)).sub;
  const echo = (_, { requestInfo }) => `You sent ${tokenIn(requestInfo.headers)}`;

  const intercept = (request, response, body) => {
    if (request.url.startsWith("/.well-known/oauth-protected-resource")) {
      return response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify({
        resource: mcp.resource ?? mcp.url,
        authorization_servers: [mcp.issuer],
        scopes_supported: ["read"],
      }));
    }
    const token = tokenIn(request.headers);
    if (token !== "") seen.tokens.add(token);
    const { aud, exp, scope = "" } = claimsOf(token) ?? {};
    const metadata = `resource_metadata="http://${mcp.host}/.well-known/oauth-protected-resource"`;
    if (aud !== mcp.url || exp * 1000 <= Date.now() || revoked.has(token)) {
      if (body?.method === "tools/call") mcp.refusedCalls++;
      return response.writeHead(401, { "www-authenticate": `Bearer ${metadata}` }).end(token);
    }
    const challenge = 'Bearer error="insufficient_scope", scope="write"';
    return body?.params?.name === "write" && !scope.split(" ").includes("write") &&
      response.writeHead(403, { "www-authenticate": challenge }).end();
  };
  const mcp = await startMcp({ whoami: subject, write: subject, echo }, { ...options, intercept });
  return Object.assign(mcp, seen, {
    revokeTokens: (tokens = issuer.tokens) => tokens.forEach((token) => revoked.add(token)),
  });
}

/** Fills in the provider's forms as `name`, and gives the URL that it then sends the browser to. */
export async function consent(start, name) {
  const cookies = new Map();
  const { origin } = new URL(start);
  let [url, form] = [new URL(start), undefined];
  for (let step = 0; step < 20 && url.origin === origin; step++) {
    const response = await fetch(url, {
      redirect: "manual",
      headers: { cookie: [...cookies.values()].join("; ") },
      ...form && { method: "POST", body: new URLSearchParams(form) },
    });
    for (const line of response.headers.getSetCookie()) {
      cookies.set(line.split("=")[0], line.split(";")[0]);
    }
    const page = await response.text();
    expect(response.status, page).toBeLessThan(400);
    const prompt = /name="prompt" value="(\w+)"/.exec(page)?.[1];
    form = prompt && { prompt, login: name, password: "any" };
    if (!form) url = new URL(response.headers.get("location"), url);
  }
  return url;
}

/** Starts `sluice login s`, and waits for the URL that it prints. */
export async function startLogin(options, args = []) {
  const run = sluice(["login", "s", ...args], options);
  await expect.poll(() => run.stdout + run.stderr).toContain("Waiting for the browser");
  await expect.poll(() => run.stdout).toContain("\n");
  return Object.assign(run, { url: new URL(run.stdout) });
}

export async function signIn(options, name, args = []) {
  const run = await startLogin(options, args);
  const page = await (await fetch(await consent(run.url, name))).text();
  expect(await run.exited, run.stderr).toBe(0);
  expect(page).toContain("Sluice is signed in");
  return run;
}
