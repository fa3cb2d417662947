import { expect, test } from "vitest";
import { itemsOf, mcpTool, startWithModel } from "../support/gateway.ts";
import { calling, DONE, startMcp, stdioServer } from "../support/mcp.ts";
import { resultsIn, toolNamesIn } from "../support/model.ts";

const TOKEN = "SECRET/token+1";
const text = (text) => ({ type: "text", text });

/** Calls the tool "t" of a server that the request names, with `fields` in its `mcp` tool. */
async function callWith(tools, { query = "", ...fields }) {
  const mcp = await startMcp(tools);
  const { gateway, model } = await startWithModel([calling("t"), DONE], { allowNet: [mcp.host] });
  const tool = mcpTool("s", { server_url: mcp.url + query, ...fields });
  const { body } = await gateway.stream({ tools: [tool] });
  return {
    model,
    seen: resultsIn(model.requests[1])[0],
    everything: JSON.stringify([body, model.requests, gateway.logs]),
  };
}

test.each([
  ["a reported error", { isError: true, content: [text(`invalid token ${TOKEN}`)] }],
  ["text", `You sent Bearer ${TOKEN}`],
  ["an embedded resource", { content: [{ type: "resource", resource: { text: TOKEN } }] }],
  ["a text file", {
    content: [{
      type: "resource",
      resource: { blob: btoa(`It is ${TOKEN}.`), mimeType: "text/plain" },
    }],
  }],
  ["structured content", { structuredContent: { a: [{ [TOKEN]: TOKEN }] } }],
  ["a link", {
    content: [{ type: "resource_link", name: TOKEN, uri: `a:b?t=${encodeURIComponent(TOKEN)}` }],
  }],
  ["a block's type", { content: [{ type: TOKEN }] }],
])("a token that is echoed in %s goes no further", async (_, result) => {
  const { seen, everything } = await callWith({ t: () => result }, { authorization: TOKEN });
  expect(seen).toContain("<redacted>");
  expect(everything).not.toContain("SECRET");
});

test.each([
  [{ headers: { "X-Api-Key": 'SECRET"key' } }, JSON.stringify('SECRET"key').slice(1, -1)],
  [{ headers: { "x-anything": "SECRET0123456789" } }, "SECRET0123456789"],
  [{ headers: { cookie: "theme=dark; sid=SECRET0123456789" } }, "SECRET0123456789"],
  [{ authorization: `Basic ${btoa("me:SECRET-word")}` }, "SECRET-word"],
  [{ headers: { "a-key": "SECRET-1", "b-key": "SECRET-1-SECRET" } }, "SECRET-1-SECRET"],
  [{ query: "?apikey=SECRET%20word" }, "SECRET word"],
])("with %j, a result loses %s", async (fields, echo) => {
  expect((await callWith({ t: () => `a ${echo} dark` }, fields)).seen).toBe("a <redacted> dark");
});

test("a listing has its credentials redacted, and omits a tool whose name contains them", async () => {
  const inputSchema = { type: "object", properties: { key: { type: "string", default: TOKEN } } };
  const tools = {
    t: { run: () => "ok", description: `Acts as ${TOKEN}.`, inputSchema },
    [`as ${TOKEN}`]: () => "ok",
  };
  const { model, everything } = await callWith(tools, { authorization: TOKEN });
  expect(toolNamesIn(model.requests[0]).filter((name) => name.startsWith("s__"))).toEqual(["s__t"]);
  expect(everything).toContain("Acts as <redacted>.");
  expect(everything).not.toContain("SECRET");
});

test("ordinary values stay in a result, and only those that describe the request stay in an error", async () => {
  const headers = {
    "accept-language": "en-GB,en;q=0.9,de;q=0.8",
    accept: "application/json, text/event-stream",
    "x-region": "us-east-1",
    "x-password": "postgres",
    "x-key": "1",
  };
  const said = Object.values(headers).join(" ");
  expect((await callWith({ t: () => said }, { headers })).seen).toBe(said);
  const failing = { t: () => ({ isError: true, content: [text(said)] }) };
  expect((await callWith(failing, { headers })).seen).toContain(
    said.replace("us-east-1 postgres", "<redacted> <redacted>"),
  );
});

test("a process's credentials are redacted from its results, and its settings are not", async () => {
  const env = { API_KEY: TOKEN, DB: "postgres://me:SECRET-word@db/x", ROOT: "/srv/project-2024/a" };
  const { gateway } = await startWithModel([calling("env"), DONE], {
    mcpServers: { s: stdioServer({ attach: true, env }) },
  });
  const [{ output }] = itemsOf((await gateway.stream()).response, "mcp_call");
  expect(JSON.parse(output)).toMatchObject({
    ...env,
    API_KEY: "<redacted>",
    DB: "postgres://me:<redacted>@db/x",
  });
});

test("a credential in a process's arguments is redacted from its last words", async () => {
  const script = "console.error(process.argv.join(' ')); process.exit(1)";
  const given = [`--token=${TOKEN}`, "--api-key", "SECRET-key-1", "postgres://me:SECRET-word@db/x"];
  const args = ["-e", script, "--", ...given, "--root", "/srv/project-2024/a"];
  const { gateway } = await startWithModel([], {
    mcpServers: { s: { command: process.execPath, args, attach: true } },
  });
  const { message } = await gateway.refused();
  expect(message + gateway.logs.join("\n")).toContain(
    "--token=<redacted> --api-key <redacted> postgres://me:<redacted>@db/x --root /srv/project-2024/a",
  );
  expect(message + gateway.logs.join("\n")).not.toContain("SECRET");
});

test("a token in a server's path is redacted from its errors", async () => {
  const intercept = (request, response) => response.writeHead(401).end(`No ${request.url}`);
  const { host } = await startMcp({}, { intercept });
  const url = `http://${host}/s/SECRET0123456789ab/mcp`;
  const { gateway } = await startWithModel([], { mcpServers: { s: { url, attach: true } } });
  expect((await gateway.refused()).message).toContain("No /s/<redacted>/mcp");
});

test("a server with too many values to redact is refused before connecting", async () => {
  const mcp = await startMcp({});
  const { gateway } = await startWithModel([], { allowNet: [mcp.host] });
  const headers = Object.fromEntries(
    Array.from({ length: 300 }, (_, i) => [`x-${i}`, `value-${i}`]),
  );
  const { message } = await gateway.refused({
    tools: [mcpTool("s", { server_url: mcp.url, headers })],
  });
  expect([message, mcp.handshakes]).toEqual([expect.stringContaining("over 256 values"), 0]);
});
