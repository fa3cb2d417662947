import { writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { basename, join } from "node:path";
import { Duration, Redacted } from "effect";
import { expect, test } from "vitest";
import { usesClientCredentials } from "../../src/domain/config/oauth.ts";
import { itemsOf, mcpTool } from "../support/gateway.ts";
import { calling, DONE, stdioServer } from "../support/mcp.ts";
import { startModel } from "../support/model.ts";
import { folderWith, listening, scratchFolder } from "../support/process.ts";
import { startCli } from "./in_process.ts";
import { load } from "./support.ts";

const loadJson = (keys, options = {}) =>
  load(JSON.stringify(keys), { name: "mcp.json", ...options });

test("serves Claude Desktop's file, and says which of its keys are not used", async () => {
  const model = await startModel([calling("env"), DONE]);
  const cwd = folderWith({
    mcpServers: { s: stdioServer({ env: { TOKEN: "abc" } }) },
    globalShortcut: "Ctrl+Space",
    isUsingBuiltInNodeForMcp: true,
    preferences: { sidebarMode: "chat" },
  });
  const gateway = await listening(
    startCli(["serve", "--upstream", model.url, "--port", "0"], { cwd }),
  );
  const [call] = itemsOf(await gateway.create({ tools: [mcpTool("s")] }), "mcp_call");
  expect(JSON.parse(call.output).TOKEN).toBe("abc");
  expect(gateway.stderr).toContain(
    "ignored: globalShortcut, isUsingBuiltInNodeForMcp, preferences",
  );
});

test("reads VS Code's mcp.json", async () => {
  const folder = scratchFolder();
  writeFileSync(join(folder, ".env"), '\uFEFFA="a b"\r\n# note\r\nB=file\r\nC=file\r\n');
  const { mcpServers } = await load(
    `{
      // Inputs are asked for on first use.
      "inputs": [
        { "type": "promptString", "id": "api-key", "password": true },
        { "type": "promptString", "id": "region", "default": "north" },
      ],
      "servers": {
        "example/files": {
          "type": "stdio",
          "command": "node",
          "args": ["\${workspaceFolder}\${/}server.js", "\${input:region}"],
          "envFile": "\${workspaceFolder}/.env",
          "env": { "B": "\${env:MINE}", "C": null, "D": 5 },
          "dev": { "watch": "src/**/*.ts" },
          "sandboxEnabled": false,
          "gallery": true,
          "version": "1.0.0",
        },
        "remote": {
          "type": "http",
          "url": "https://mcp.example/mcp",
          "headers": { "Authorization": "Bearer \${input:api-key}" },
        },
      },
    }`,
    { folder, name: ".vscode/mcp.json", env: { MINE: "mine", SLUICE_INPUT_API_KEY: "k" } },
  );
  const files = mcpServers["example/files"];
  expect(files).toMatchObject({ args: [join(folder, "server.js"), "north"], cwd: folder });
  expect(Redacted.value(files.env)).toEqual({ A: "a b", B: "mine", D: "5" });
  expect(Redacted.value(mcpServers.remote.headers)).toEqual({ Authorization: "Bearer k" });
});

test("reads the servers in VS Code's settings.json, and no other setting", async () => {
  const { mcpServers } = await loadJson({
    "window.title": "${activeEditorShort}",
    mcp: { inputs: [{ id: "x", default: "y" }], servers: { s: { command: "${input:x}" } } },
  }, { name: "settings.json" });
  expect(mcpServers).toMatchObject({ s: { command: "y" } });
});

test("reads Cursor's mcp.json, and asks nothing of a disabled server", async () => {
  const folder = scratchFolder();
  const args = ["${userHome}${pathSeparator}notes", "${workspaceFolderBasename}"];
  const { mcpServers } = await loadJson({
    mcpServers: {
      on: { command: "x", args, disabled: false, autoApprove: [] },
      off: { url: "${env:UNSET}", auth: { CLIENT_ID: "id" }, disabled: true },
    },
  }, { folder, name: ".cursor/mcp.json" });
  expect(Object.keys(mcpServers)).toEqual(["on"]);
  expect(mcpServers.on.args).toEqual([join(homedir(), "notes"), basename(folder)]);
});

const URL = "https://mcp.example/mcp";
const remote = (keys) => ({ servers: { s: { url: URL, ...keys } } });
const CLIENT = { clientId: "id", clientSecret: "secret" };
const ENDPOINTS = { authorizationUrl: `${URL}/authorize`, tokenUrl: `${URL}/token` };

test.each([
  [
    ".mcp.json",
    { mcpServers: { s: { type: "http", url: URL, oauth: { callbackPort: 8080, scopes: "a b" } } } },
    { callbackPort: 8080, scope: "a b" },
  ],
  [
    ".cursor/mcp.json",
    {
      mcpServers: {
        s: { url: URL, auth: { CLIENT_ID: "id", CLIENT_SECRET: "${env:S}", scopes: ["a", "b"] } },
      },
    },
    { ...CLIENT, scope: "a b" },
  ],
  [".vscode/mcp.json", remote({ oauth: { clientId: "id" } }), { clientId: "id" }],
  [
    ".gemini/settings.json",
    {
      ui: { theme: "Default" },
      mcpServers: {
        s: { httpUrl: URL, oauth: { enabled: true, ...CLIENT, ...ENDPOINTS, scopes: [] } },
      },
    },
    { ...CLIENT, ...ENDPOINTS },
  ],
  [
    "opencode.json",
    {
      model: "local/m",
      mcp: { s: { type: "remote", url: URL, oauth: { ...CLIENT, clientSecret: "{env:S}" } } },
    },
    { ...CLIENT, redirectUri: "http://127.0.0.1:19876/mcp/oauth/callback" },
  ],
])("reads the OAuth settings of %s as a person's sign-in", async (name, keys, expected) => {
  const loaded = await loadJson(keys, { name, env: { S: "secret" } });
  expect(loaded).toMatchObject({ mcpServers: { s: { url: URL } } });
  const { oauth } = loaded.mcpServers.s;
  const clientSecret = oauth.clientSecret && Redacted.value(oauth.clientSecret);
  expect({ ...oauth, clientSecret }).toEqual({ ...expected, grant: "authorization_code" });
});

test("a secret in a file of Sluice's own is for client credentials", async () => {
  const keys = { mcpServers: { s: { url: URL, oauth: CLIENT } } };
  const { mcpServers } = await loadJson(keys, { name: "sluice.json" });
  expect(usesClientCredentials(mcpServers.s.oauth)).toBe(true);
});

test.each([false, { enabled: false }])("oauth: %j turns OAuth off", async (oauth) => {
  expect((await loadJson(remote({ oauth }))).mcpServers.s.oauth).toBe(false);
});

test("reads opencode's commands", async () => {
  const { mcpServers } = await loadJson({
    mcp: {
      on: { type: "local", command: ["x", "-y"], environment: { A: "{env:A}" }, timeout: 5000 },
      off: { enabled: false },
    },
  }, { name: "opencode.json", env: { A: "a" } });
  expect(Object.keys(mcpServers)).toEqual(["on"]);
  expect(mcpServers.on).toMatchObject({ command: "x", args: ["-y"] });
  expect(Redacted.value(mcpServers.on.env)).toEqual({ A: "a" });
  expect(Duration.toSeconds(mcpServers.on.timeout)).toBe(5);
});

const server = (keys) => ({ servers: { s: { command: "x", ...keys } } });

test.each([
  [server({ args: ["${input:api.key}"] }), /servers.s.args\[0\] .*in SLUICE_INPUT_API_KEY\.$/],
  [server({ args: ["${config:python.path}"] }), /servers.s.args\[0\] .*config:python.path/],
  [server({ envFile: "none.env" }), /servers.s.envFile: it cannot be read.*ENOENT/],
  [server({ sandboxEnabled: true }), /servers.s.sandboxEnabled: Sluice has no sandbox/],
  [server({ oauth: { clientId: "id" } }), /servers.s.oauth: only a server with a url/],
  [remote({ oauth: { enterpriseManaged: true } }), /servers.s.oauth.enterpriseManaged: Sluice has/],
  [remote({ oauth: { audiences: ["a"] } }), /servers.s.oauth.audiences: Sluice asks/],
  [remote({ authProviderType: "google_credentials" }), /servers.s.authProviderType: Sluice does/],
  [remote({ oauth: {}, auth: {} }), /servers.s.auth: there is an 'oauth' too/],
  [remote({ oauth: { clientID: "id" } }), /servers.s.oauth.clientID is not a known key. Did you/],
  [remote({ oauth: { clientSecret: "secret" } }), /servers.s.oauth: clientSecret needs a clientId/],
  [remote({ oauth: { grant: "client_credentials" } }), /servers.s.oauth: .* needs a clientSecret/],
  [remote({ oauth: { authorizationUrl: URL } }), /servers.s.oauth: give both/],
  [remote({ oauth: { redirectUri: URL } }), /servers.s.oauth.redirectUri: expected a URL on loop/],
  [remote({ oauth: { callbackPort: 0 } }), /servers.s.oauth.callbackPort: expected a whole number/],
  [server({ disabled: "later" }), /servers.s.disabled: expected true or false/],
  [server({ disabledTools: ["rm"] }), /servers.s.disabledTools is not a known key/],
  [server({ env: ["A=b"] }), /servers.s.env must be an object/],
  [{ mcp: server({ args: "a b" }) }, /mcp.servers.s.args must be an array/],
  [{ mcp: { s: { command: "x" } } }, /mcp is not a known key/],
  [{ ...server(), mcpServers: {} }, /mcpServers and servers both list servers/],
  [{ ...server(), api_keys: { ann: "k" } }, /api_keys is not a known key. Did you mean 'apiKeys'/],
  [{ ...server(), port: 1, theme: "dark" }, /theme is not a known key/],
])("names the file, the key and the cause for %j", async (keys, message) => {
  expect(await loadJson(keys)).toMatch(new RegExp(`mcp\\.json: ${message.source}`));
});
