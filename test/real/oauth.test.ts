import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { ANN, apiKeys, BOB, itemsOf, mcpTool, startGateway } from "../support/gateway.ts";
import { freePort, latch } from "../support/loopback.ts";
import { calling, DONE } from "../support/mcp.ts";
import { refusal as modelRefusal, startModel } from "../support/model.ts";
import { folderWith, listening, scratchFolder, sluice } from "../support/process.ts";
import {
  consent,
  SERVICE,
  signIn,
  startIssuer,
  startLogin,
  startProtectedMcp,
} from "./support/oauth.ts";
import { usePostgres } from "./support/postgres.ts";

const postgres = usePostgres();

/** The model calls the tool that the user names. `sluice check` sends it an empty request. */
function script({ messages }) {
  if (messages === undefined) return modelRefusal(400, "'messages' is required");
  const { role, content } = messages.at(-1);
  return role === "user" ? calling(content.split(" ")[0]) : DONE;
}

async function setUp({ server, issuer: issuerOptions, mcp: mcpOptions, ...keys } = {}) {
  const issuer = await startIssuer(issuerOptions);
  const mcp = await startProtectedMcp(issuer, mcpOptions);
  const model = await startModel(script);
  const file = join(scratchFolder(), "sluice.db");
  const config = {
    upstreams: { local: { url: model.url } },
    mcpServers: { s: { url: mcp.url, parallel: true, ...server } },
    allowNet: [issuer.host],
    store: `sqlite:${file}`,
    ...keys,
  };
  return { issuer, mcp, model, config, file, cli: { cwd: folderWith(config) } };
}

/** Each differs from the others, which it would otherwise join as a retry. */
const asking = (name, tool = {}) => ({
  input: `${name} ${randomUUID()}`,
  tools: [mcpTool("s", tool)],
});

const call = async (gateway, name, headers = {}) =>
  itemsOf(await gateway.create(asking(name), headers), "mcp_call")[0];

const whoami = async (gateway, headers) => {
  const { output, error } = await call(gateway, "whoami", headers);
  return output ?? JSON.stringify(error);
};

const refusal = async (gateway, headers = {}, tool = {}) =>
  (await gateway.refused(asking("whoami", tool), headers)).message;

async function finished(args, options) {
  const run = sluice(args, options);
  return { code: await run.exited, text: run.stdout + run.stderr };
}

const refreshesAt = ({ grants }) => grants.filter((grant) => grant === "refresh_token").length;

/** Holds back the issuer's token requests until `release`. */
function holdTokenRequests(issuer) {
  const [arrived, released] = [latch(), latch()];
  issuer.before = ({ url }) => {
    if (url !== "/token") return false;
    arrived.open();
    return released.opened;
  };
  return { arrived: arrived.opened, release: () => released.open() };
}

describe("sluice login", () => {
  test("signs a running service in, and no token is shown or stored in the clear", async () => {
    const { issuer, model, cli, file } = await setUp({ logLevel: "debug" });
    const gateway = await listening(sluice(["serve", "--port", "0"], cli));
    expect(await gateway.refused(asking("whoami"))).toMatchObject({
      status: 424,
      message: expect.stringMatching(/needs a sign-in\. Run: sluice login s\b(?! --)/),
    });
    const before = await finished(["check", "--no-models"], cli);
    expect(before).toMatchObject({ code: 2, text: expect.stringContaining("sluice login s\n") });

    const login = await signIn(cli, "carol");
    expect(login.url.searchParams.get("code_challenge_method")).toBe("S256");
    expect(await whoami(gateway)).toBe("carol");
    const echoed = await call(gateway, "echo");
    expect(echoed.output).toBe("You sent <redacted>");
    const after = await finished(["check", "--no-models"], cli);
    expect(after).toMatchObject({ code: 0, text: expect.stringContaining("3 tools") });

    const stored = ["", "-wal"].map((suffix) => readFileSync(file + suffix, "latin1"));
    const shown = [gateway.stderr, login.stdout, login.stderr, after.text, ...stored].join() +
      JSON.stringify(model.requests);
    expect(issuer.tokens).toHaveLength(2);
    for (const token of issuer.tokens) expect(shown).not.toContain(token);
  });

  test("brings back an optional server", async () => {
    const { config, cli } = await setUp({ server: { optional: true } });
    const gateway = await startGateway(config);
    const { output: [listing] } = await gateway.create(asking("whoami"));
    expect(listing.error).toContain("sluice login s");
    expect(await finished(["check", "--no-models"], cli))
      .toMatchObject({ code: 0, text: expect.stringMatching(/warn.*sluice login s/) });
    await signIn(cli, "carol");
    await expect.poll(() => gateway.logs.join(), { timeout: 20_000 }).toContain("available again");
    expect(await whoami(gateway)).toBe("carol");
  });

  test("uses a configured client, its secret and its port, on a server that has only SSE", async () => {
    const callbackPort = await freePort();
    const client = {
      client_id: "web",
      client_secret: "the-secret-of-the-web-client",
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: [`http://localhost:${callbackPort}/callback`],
    };
    const { issuer, mcp, config, cli } = await setUp({
      issuer: { clients: [client] },
      mcp: { transport: "sse" },
      server: { oauth: { clientId: "web", clientSecret: client.client_secret, callbackPort } },
    });
    await signIn(cli, "carol");
    const gateway = await startGateway(config);
    expect(await whoami(gateway)).toBe("carol");
    mcp.revokeTokens();
    expect(await whoami(gateway)).toBe("carol");
    expect(issuer.grants).toEqual(["authorization_code", "refresh_token"]);
    expect(issuer.paths).not.toContain("/reg");
  });

  test("ignores a redirect with another state, and redeems no code from another issuer", async () => {
    const { issuer, cli } = await setUp();
    const login = await startLogin(cli);
    const redirect = await consent(login.url, "carol");
    const changed = (name, value) => {
      const url = new URL(redirect);
      url.searchParams.set(name, value);
      return fetch(url);
    };
    expect((await changed("state", "other")).status).toBe(400);
    expect((await changed("iss", "https://other.example")).status).toBe(400);
    expect(await login.exited).toBe(2);
    expect(login.stderr).toMatch(/redirect was ignored[^]*other\.example/);
    expect(issuer.paths).not.toContain("/token");
  });

  test("says when the person refuses, or does not come back", async () => {
    const { issuer, cli } = await setUp();
    const login = await startLogin(cli);
    const { redirect_uri, state } = Object.fromEntries(login.url.searchParams);
    const query = new URLSearchParams({ state, iss: issuer.url, error: "access_denied" });
    await fetch(`${redirect_uri}?${query}`);
    expect(await login.exited).toBe(2);
    expect(login.stderr).toContain("The answer was 'access_denied'.");
    expect(await finished(["login", "s", "--timeout", "1ms"], cli)).toMatchObject({
      code: 2,
      text: expect.stringContaining("did not come back in 1ms"),
    });
  });

  test("asks for the scope that a call lacked, and for those that it had", async () => {
    const { mcp, config, cli } = await setUp();
    await signIn(cli, "carol");
    const gateway = await startGateway(config);
    expect(JSON.stringify((await call(gateway, "write")).error))
      .toContain("needs the scope 'write'. Run: sluice login s");
    expect(mcp.calls).toEqual([]);
    const { url } = await signIn(cli, "carol");
    expect(url.searchParams.get("scope").split(" ").sort())
      .toEqual(["offline_access", "read", "write"]);
    expect((await call(gateway, "write")).output).toBe("carol");
  });

  test("with a key that the service lacks, the service says so", async () => {
    const { config, cli } = await setUp();
    const key = "k".repeat(32);
    await signIn({ ...cli, env: { SLUICE_SEAL_KEYS: key } }, "carol");
    expect(await refusal(await startGateway(config))).toContain("not in sealKeys");
    expect(await whoami(await startGateway({ ...config, sealKeys: [key] }))).toBe("carol");
  });
});

describe("who gets a sign-in", () => {
  test("a tenant's own comes first, and serves nobody else", async () => {
    const { issuer, mcp, config, cli } = await setUp({ apiKeys });
    const gateway = await startGateway(config);
    await signIn(cli, "ann-herself", ["--tenant", "ann"]);
    expect(await whoami(gateway, ANN)).toBe("ann-herself");
    expect(await refusal(gateway, BOB)).toContain("Run: sluice login s --tenant bob");
    const { code, text } = await finished(["check", "--no-models"], cli);
    expect(text).toMatch(/warn +mcpServers.s: 3 tools.*\n.*sluice login s --tenant bob\n/);
    expect(code).toBe(0);

    const shared = { s: { url: mcp.url, isolation: "shared" } };
    const sharing = await startGateway({ ...config, mcpServers: shared });
    expect(await refusal(sharing, ANN)).toMatch(/Run: sluice login s\b(?! --)/);

    await signIn(cli, "everyone");
    expect([await whoami(gateway, ANN), await whoami(gateway, BOB), await whoami(sharing, ANN)])
      .toEqual(["ann-herself", "everyone", "everyone"]);

    // The session that was opened for another person is not used again.
    await signIn(cli, "bob-himself", ["--tenant", "bob"]);
    expect(await whoami(gateway, BOB)).toBe("bob-himself");
    const sessions = mcp.calls.map(({ headers }) => headers["mcp-session-id"]);
    expect(sessions.slice(0, -1)).not.toContain(sessions.at(-1));

    // One that has ended does not give way to the sign-in for all.
    mcp.revokeTokens(issuer.tokens.slice(0, 1));
    issuer.before = (_, response) => response.writeHead(400).end('{"error":"invalid_grant"}');
    expect(await whoami(gateway, ANN)).toContain(
      "no longer valid. Run: sluice login s --tenant ann",
    );
    expect((await finished(["check", "--no-models"], cli)).text)
      .toMatch(/warn +mcpServers.s: 3 tools.*\n.*sluice login s --tenant ann\n +→/);
  });

  test("no other URL, label or Authorization header gets it", async () => {
    const { issuer, mcp, config, cli } = await setUp();
    await signIn(cli, "carol");
    const gateway = await startGateway({ ...config, allowNet: [mcp.host] });
    const withServers = (mcpServers) => startGateway({ ...config, mcpServers });
    const moved = await withServers({ s: { url: `${mcp.url}/2` } });
    const renamed = await withServers({ t: { url: mcp.url } });
    const forwarding = await withServers({
      s: { url: mcp.url, forwardHeaders: ["Authorization"] },
    });
    expect(await refusal(gateway, {}, { server_url: `${mcp.url}?own` })).toContain("HTTP 401");
    expect(await refusal(gateway, {}, { authorization: "callers-own" })).toContain("HTTP 401");
    expect(await refusal(forwarding)).toContain("HTTP 401");
    expect(await refusal(moved)).toContain("needs a sign-in");
    expect(await refusal(renamed, {}, { server_label: "t" })).toContain("sluice login t");
    expect([...mcp.tokens]).toEqual(["callers-own"]);
    expect(issuer.grants).toEqual(["authorization_code"]);
  });
});

describe("refreshing", () => {
  test("a token that has expired is refreshed before it is sent", async () => {
    const { issuer, mcp, config, cli } = await setUp({ issuer: { accessTokenTTL: 4 } });
    const gateway = await startGateway(config);
    await signIn(cli, "carol");
    const { exp } = JSON.parse(Buffer.from(issuer.tokens[0].split(".")[1], "base64url"));
    await expect.poll(() => Date.now()).toBeGreaterThan((exp + 1) * 1000);
    expect(await whoami(gateway)).toBe("carol");
    expect(mcp.tokens).not.toContain(issuer.tokens[0]);
    expect(issuer.refusals).toEqual([]);
  });

  test.each(["PostgreSQL", "SQLite"])(
    "twenty calls on two replicas of %s make one refresh, twice over",
    async (kind) => {
      const keys = kind === "SQLite" ? {} : { store: await postgres.newDatabase() };
      const { issuer, mcp, cli } = await setUp(keys);
      await signIn(cli, "carol");
      const replicas = await Promise.all(
        [1, 2].map(() => listening(sluice(["serve", "--port", "0"], cli))),
      );
      for (const replica of replicas) expect(await whoami(replica)).toBe("carol");

      for (const round of [1, 2]) {
        const held = holdTokenRequests(issuer);
        const refusedBefore = mcp.refusedCalls;
        mcp.revokeTokens();
        const calls = Array.from({ length: 20 }, (_, i) => whoami(replicas[i % 2]));
        await expect.poll(() => mcp.refusedCalls - refusedBefore).toBe(20);
        held.release();
        expect(await Promise.all(calls)).toEqual(Array(20).fill("carol"));
        expect(refreshesAt(issuer)).toBe(round);
      }
      expect(issuer.refusals).toEqual([]);
      expect(mcp.calls).toHaveLength(42);
    },
  );

  test("a replica that is killed while it holds the lock does not block the other", async () => {
    const { issuer, mcp, config, cli } = await setUp({ store: await postgres.newDatabase() });
    await signIn(cli, "carol");
    const doomed = await listening(sluice(["serve", "--port", "0"], cli));
    const held = holdTokenRequests(issuer);
    mcp.revokeTokens();
    const lost = doomed.post(asking("whoami")).catch(() => undefined);
    await held.arrived;
    doomed.child.kill("SIGKILL");
    await lost;
    issuer.before = undefined;
    expect(await whoami(await startGateway(config))).toBe("carol");
  });

  test("the rotated token is kept when its caller leaves and the gateway stops", async () => {
    const { issuer, mcp, config, cli } = await setUp();
    await signIn(cli, "carol");
    const first = await startGateway(config);
    const held = holdTokenRequests(issuer);
    mcp.revokeTokens();
    const caller = new AbortController();
    const left = first.post(asking("whoami"), { signal: caller.signal }).catch(() => undefined);
    await held.arrived;
    caller.abort();
    await left;
    const stopped = first.stop();
    await expect.poll(() => fetch(first.url).then(() => "open", () => "closed")).toBe("closed");
    held.release();
    await stopped;
    expect(await whoami(await startGateway(config))).toBe("carol");
    expect([refreshesAt(issuer), issuer.refusals]).toEqual([1, []]);
  });

  test("only invalid_grant ends a sign-in, and no answer's text leaks a token", async () => {
    const { issuer, mcp, config, cli } = await setUp();
    await signIn(cli, "carol");
    const gateway = await startGateway(config);
    expect(await whoami(gateway)).toBe("carol");
    const [, refreshToken] = issuer.tokens;
    const answering = (status, body) => {
      mcp.revokeTokens();
      issuer.before = (_, response) => response.writeHead(status).end(body);
      return whoami(gateway);
    };
    const echo = JSON.stringify({ error: "invalid_client", error_description: refreshToken });
    const errors = [
      await answering(503, refreshToken),
      await answering(200, `${refreshToken} is not JSON`),
      await answering(200, "x".repeat(2 ** 20 + 1)),
      await answering(400, refreshToken),
      await answering(401, echo),
    ];
    expect(errors).toEqual([
      expect.stringContaining("answered HTTP 503"),
      expect.stringContaining("not what OAuth prescribes"),
      expect.stringContaining("sent over 1 MiB"),
      expect.stringContaining("not what OAuth prescribes"),
      expect.stringContaining("Run: sluice login s"),
    ]);
    expect(gateway.logs.join()).toContain("'invalid_client': '<redacted>'");
    expect([...errors, ...gateway.logs].join()).not.toContain(refreshToken.slice(0, 8));
    issuer.before = undefined;
    expect(await whoami(gateway)).toBe("carol");

    const ended = "no longer valid. Run: sluice login s";
    expect(await answering(400, '{"error":"invalid_grant"}')).toContain(ended);
    const asked = issuer.paths.length;
    expect(await whoami(gateway)).toContain(ended);
    expect(issuer.paths).toHaveLength(asked);
  });
});

describe("client credentials", () => {
  const server = { oauth: SERVICE };

  test("need no login or file, and one token serves parallel calls until it is refused", async () => {
    const { issuer, mcp, config } = await setUp({ server, store: "memory" });
    const gateway = await startGateway(config);
    const fiveCalls = () => Promise.all(Array.from({ length: 5 }, () => whoami(gateway)));
    expect(await fiveCalls()).toEqual(Array(5).fill("service"));
    mcp.revokeTokens();
    expect(await fiveCalls()).toEqual(Array(5).fill("service"));
    expect(issuer.grants).toEqual(["client_credentials", "client_credentials"]);
    expect(JSON.stringify((await call(gateway, "write")).error)).toContain("Add it to oauth.scope");
  });

  test("a wrong secret is named as the cause", async () => {
    const { cli } = await setUp({ server: { oauth: { ...SERVICE, clientSecret: "mistyped" } } });
    expect(await finished(["check", "--no-models"], cli)).toMatchObject({
      code: 2,
      text: expect.stringMatching(/'invalid_client'.*\n.*Correct its oauth keys/),
    });
  });

  test("the secret goes to no other issuer, even after a restart, until the config says so", async () => {
    const { mcp, config } = await setUp({ server, allowNet: ["127.0.0.1"] });
    expect(await whoami(await startGateway(config))).toBe("service");
    const other = await startIssuer();
    mcp.issuer = other.url;
    mcp.revokeTokens();
    expect(await refusal(await startGateway(config))).toContain("set oauth.issuer");
    expect(other.paths).not.toContain("/token");
    const s = { url: mcp.url, oauth: { ...SERVICE, issuer: other.url } };
    expect(await whoami(await startGateway({ ...config, mcpServers: { s } }))).toBe("service");
    expect(other.grants).toEqual(["client_credentials"]);
  });

  test("an issuer at a private address is asked nothing unless the config names it", async () => {
    const { issuer, mcp, config } = await setUp({ server, allowNet: [] });
    expect(await refusal(await startGateway(config))).toContain("Add it to allowNet");
    expect(issuer.paths).toEqual([]);
    for (
      const named of [
        { issuer: issuer.url },
        { tokenUrl: `${issuer.url}/token` },
        { authServerMetadataUrl: `${issuer.url}/.well-known/openid-configuration` },
      ]
    ) {
      const s = { url: mcp.url, oauth: { ...SERVICE, ...named } };
      const gateway = await startGateway({ ...config, store: "memory", mcpServers: { s } });
      expect(await whoami(gateway)).toBe("service");
    }
  });

  test("no token is asked for in another server's name", async () => {
    const { issuer, mcp, config } = await setUp({ server });
    mcp.resource = "https://other.example/mcp";
    expect(await refusal(await startGateway(config))).toContain("that of another server");
    expect(issuer.paths).not.toContain("/token");
  });
});
