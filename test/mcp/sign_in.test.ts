// What needs no authorization server. The rest is in real/oauth.test.ts.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { Effect, Layer, Redacted } from "effect";
import { expect, onTestFinished, test } from "vitest";
import { loginCommand } from "../../src/domain/tools/sign_in.ts";
import { Store } from "../../src/mod.ts";
import { finished } from "../cli/support.ts";
import { sqliteUrl } from "../store/support.ts";
import { ANN, apiKeys } from "../support/gateway.ts";
import { DONE, startWithTools } from "../support/mcp.ts";

/** Answers 401, and serves metadata only at the well-known path, if at all. */
const refusing = (hasMetadata) => ({ url, headers }, response) => {
  if (!url.startsWith("/.well-known/")) return response.writeHead(401).end("Who are you?");
  if (!hasMetadata || !url.includes("protected-resource")) return response.writeHead(404).end();
  return response.end(JSON.stringify({ resource: `http://${headers.host}/mcp` }));
};

async function refusalOf({ hasMetadata = true, ...config }, headers = {}) {
  const mcp = { intercept: refusing(hasMetadata) };
  const { gateway } = await startWithTools([DONE], {}, { mcp, store: sqliteUrl(), ...config });
  const { status, message } = await gateway.refused({}, headers);
  expect(status).toBe(424);
  return message;
}

test("a server that asks for OAuth gets the command for the caller's tenant", async () => {
  expect(await refusalOf({ apiKeys }, ANN))
    .toContain("The server needs a sign-in. Run: sluice login s --tenant ann");
});

test.each([
  [true, "Run: sluice login s"],
  [false, "HTTP 401"],
])(
  "an SSE server that refuses a POST before it asks who is there says: %j, %s",
  async (hasMetadata, end) => {
    const intercept = (request, response) =>
      request.method === "POST"
        ? response.writeHead(405).end()
        : refusing(hasMetadata)(request, response);
    expect(await refusalOf({ mcp: { intercept } })).toContain(end);
  },
);

test("the command ends the error, so that it can be copied", async () => {
  expect(await refusalOf({})).toMatch(/mcpServers\.s\.optional.* Run: sluice login s$/);
});

test.each([
  ["in an escaped header", ({ login, form }) => login === "id:a%2Bb" && !form.has("client_id")],
  ["in a header as it is", ({ login }) => login === "id:a+b"],
  ["in the body", ({ login, form }) => login === "" && form.get("client_secret") === "a+b"],
  // Python's SDK, in `client_auth.py`.
  [
    "in a header, with the id in the body",
    ({ login, form }) => login === "id:a%2Bb" && form.has("client_id"),
  ],
])("a token endpoint that takes the secret only %s gives a token", async (_, accepts) => {
  const issuer = createServer(async (request, response) => {
    const login = atob(request.headers.authorization?.replace("Basic ", "") ?? "");
    const [status, body] = accepts({ login, form: new URLSearchParams(await text(request)) })
      ? [200, { access_token: "the-token", token_type: "Bearer" }]
      : [401, { error: "invalid_client" }];
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  });
  await once(issuer.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => issuer.close().closeAllConnections());
  const tokenUrl = `http://127.0.0.1:${issuer.address().port}/token`;
  const { gateway } = await startWithTools([DONE], {}, {
    mcp: {
      intercept: (request, response) =>
        request.headers.authorization !== "Bearer the-token" && refusing(false)(request, response),
    },
    server: { oauth: { clientId: "id", clientSecret: "a+b", tokenUrl } },
  });
  expect((await gateway.create()).status).toBe("completed");
});

test("a server that asks for a key of another kind is quoted", async () => {
  expect(await refusalOf({ hasMetadata: false })).toContain("HTTP 401: Who are you?");
});

test.each([{ oauth: false }, { headers: { Authorization: "Bearer expired" } }])(
  "with %j, no sign-in is suggested",
  async (server) => expect(await refusalOf({ server })).toContain("HTTP 401: Who are you?"),
);

test("a store that no login can reach is named as the obstacle", async () => {
  const withoutTable = Effect.map(Store, ({ credentials: _, ...rest }) => rest);
  const options = { services: Layer.effect(Store, withoutTable) };
  for (const config of [{ store: "memory" }, { options }]) {
    expect(await refusalOf(config)).toContain("can keep only in SQLite or PostgreSQL");
  }
});

test("a program may give the client secret as a Redacted", async () => {
  const server = { oauth: { clientId: "id", clientSecret: Redacted.make("secret") } };
  expect(await refusalOf({ server })).toContain("No OAuth metadata was found");
});

test("a shell reads the command's names as they are", () => {
  const names = ["my tracker", "it's $HOME; `true` *"];
  const script = `sluice() { printf '%s\\n' "$@"; }; ${loginCommand(...names)}`;
  expect(execFileSync("sh", ["-c", script], { encoding: "utf8" }))
    .toBe(`login\n${names[0]}\n--tenant\n${names[1]}\n`);
});

const url = "http://127.0.0.1:1/mcp";
const mcpServers = {
  tracker: { url, tenants: ["ann"] },
  shared: { url, isolation: "shared" },
  local: { command: "x" },
  keyed: { url, headers: { Authorization: "Bearer key" } },
  service: { url, oauth: { clientId: "id", clientSecret: "secret" } },
};

test.each([
  ["traker", "No MCP server 'traker' is configured. Did you mean 'tracker'"],
  ["unheard-of", "the same --config"],
  ["local", "Only a server with a url"],
  ["keyed", "it has an Authorization header"],
  ["service", "uses client credentials"],
  ["shared --tenant ann", "isolation: shared"],
  ["tracker --tenant anne", "'anne' is not in apiKeys. Did you mean 'ann'"],
  ["tracker --tenant bob", "'bob' is not among the tenants"],
  ["tracker --store memory", "would end with this command"],
  ["tracker --timeout soon", "--timeout: expected a duration"],
])("sluice login %s is refused", async (args, message) => {
  expect(await finished(["login", ...args.split(" ")], { apiKeys, mcpServers }))
    .toEqual({ code: 1, stdout: "", stderr: expect.stringContaining(message) });
});
