// The client that the MCP conformance suite runs: the built gateway, with the suite's server in its
// config and a scripted model that calls the server's tools. When asked to, it runs `sluice login`.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { Effect } from "effect";
import { Gateway } from "../../../dist/mod.js";
import { ScriptedUpstream } from "../../../dist/testing/mod.js";

const url = process.argv.at(-1);
const scenario = process.env.MCP_CONFORMANCE_SCENARIO;
const { toolCalls, client_id, client_secret } = JSON.parse(
  process.env.MCP_CONFORMANCE_CONTEXT ?? "{}",
);

const SAMPLES = { string: "text", number: 2, integer: 2, boolean: true };

const sampleCall = ({ function: { name, parameters: { properties = {}, required = [] } } }) => ({
  name,
  arguments: Object.fromEntries(required.map((key) => [key, SAMPLES[properties[key].type] ?? "x"])),
});

/** Makes the calls that the scenario dictates, or else calls each of the server's tools once. */
function model({ tools = [] }, round) {
  const calls = toolCalls?.map((call) => ({ ...call, name: `s__${call.name}` })) ??
    tools.filter((tool) => tool.function.name.startsWith("s__")).map(sampleCall);
  return round === 0 && calls.length > 0 ? { calls } : { text: "Done." };
}

function oauthKeys() {
  if (scenario === "auth/basic-cimd") {
    return { clientMetadataUrl: "https://conformance-test.local/client-metadata.json" };
  }
  const grant = scenario.includes("client-credentials") ? undefined : "authorization_code";
  return client_id && { clientId: client_id, clientSecret: client_secret, grant };
}

const cwd = mkdtempSync(join(tmpdir(), "sluice-conformance-"));
process.on("exit", () => rmSync(cwd, { recursive: true, force: true }));
const config = {
  mcpServers: { s: { url, attach: true, oauth: oauthKeys() } },
  // The suite's authorization servers have ports of their own.
  allowNet: ["localhost"],
  store: `sqlite:${join(cwd, "sluice.db")}`,
};
writeFileSync(join(cwd, "sluice.json"), JSON.stringify(config));

/** Runs the real command, and opens its URL. The suite's servers redirect at once, with no form. */
async function login() {
  const command = fileURLToPath(new URL("../../../dist/cli/main.js", import.meta.url));
  const stdio = ["ignore", "pipe", "inherit"];
  const child = spawn(process.execPath, [command, "login", "s"], { cwd, stdio });
  const exited = once(child, "exit");
  for await (const page of createInterface(child.stdout)) await (await fetch(page)).text();
  const [code] = await exited;
  return code === 0;
}

const ask = (attempt) =>
  Gateway.create({ model: "scripted", input: `Use the tools, attempt ${attempt}.` }).pipe(
    Effect.match({ onSuccess: ({ output }) => JSON.stringify(output), onFailure: String }),
  );

/** A person who is asked to sign in does so, but not for ever. */
const MAX_LOGINS = 2;

const askUntilSignedIn = Effect.gen(function* () {
  for (let logins = 0;; logins++) {
    const outcome = yield* ask(logins);
    const isAsked = outcome.includes("Run: sluice login s") && logins < MAX_LOGINS;
    if (!isAsked || !(yield* Effect.promise(login))) return outcome;
  }
});

const gateway = Gateway.layer(config, { services: ScriptedUpstream.layer(model) });
const outcome = await Effect.runPromise(Effect.provide(askUntilSignedIn, gateway));
console.log(outcome);
process.exitCode = outcome.startsWith("[") ? 0 : 1;
