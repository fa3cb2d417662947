// Each URL is given to Sluice and to psql, and the server says what kind of connection each made.
import { execFileSync } from "node:child_process";
import dns from "node:dns";
import { copyFileSync, mkdirSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, beforeEach, expect, test, vi } from "vitest";
import { openDatabase } from "../store/support.ts";
import { startGateway } from "../support/gateway.ts";
import { launch, listening, ROOT, scratchFolder, sluice } from "../support/process.ts";
import { usePostgres } from "./support/postgres.ts";

const postgres = usePostgres();
const folder = mkdtempSync(join(tmpdir(), "sluice-tls-"));
const file = (name) => join(folder, name);
const PUBLIC_NAME = "db.example.com";
let port;

function makeCertificate(name, subject, { signer, altNames } = {}) {
  execFileSync("openssl", [
    ...["req", "-x509", "-nodes", "-days", "2", "-subj", `/CN=${subject}`],
    ...["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"],
    ...["-keyout", file(`${name}.key`), "-out", file(`${name}.crt`)],
    ...signer ? ["-CA", file(`${signer}.crt`), "-CAkey", file(`${signer}.key`)] : [],
    ...signer ? ["-addext", "basicConstraints=CA:FALSE"] : [],
    ...altNames ? ["-addext", `subjectAltName=${altNames}`] : [],
  ], { stdio: "pipe" });
}

beforeAll(() => {
  const altNames = `IP:127.0.0.1,DNS:${PUBLIC_NAME}`;
  makeCertificate("ca", "Authority");
  makeCertificate("other", "Other authority");
  makeCertificate("self", "Self-signed", { altNames });
  makeCertificate("signed", "Signed", { signer: "ca", altNames });
  makeCertificate("misnamed", "elsewhere", { signer: "ca", altNames: "DNS:elsewhere" });
  makeCertificate("client", "sluice", { signer: "ca" });
  makeCertificate("stranger", "sluice", { signer: "other" });
});
afterAll(() => rmSync(folder, { recursive: true }));

beforeEach(async () => {
  vi.stubEnv("HOME", scratchFolder());
  // Every name leads to the test's own server.
  const { lookup } = dns;
  vi.spyOn(dns, "lookup").mockImplementation((_, ...rest) => lookup("127.0.0.1", ...rest));
  port ??= new URL(await postgres.newDatabase()).port;
});

/** Restarts the server with this certificate, or without TLS. */
async function serve(certificate, rule = "host all all all trust", ...settings) {
  const give = (name) => postgres.writeFile(name, readFileSync(file(name)));
  await postgres.stop();
  await postgres.start(
    `hba_file=${postgres.writeFile("hba", rule)}`,
    ...certificate
      ? [
        "ssl=on",
        `ssl_cert_file=${give(`${certificate}.crt`)}`,
        `ssl_key_file=${give(`${certificate}.key`)}`,
        `ssl_ca_file=${give("ca.crt")}`,
      ]
      : [],
    ...settings,
  );
}

const withFolder = (text) => text.replace(/\w+\.(crt|key)/g, file);

const urlOf = (query, host = "127.0.0.1") =>
  `postgres://sluice@${host}:${port}/test_1?${withFolder(query)}`;

const KIND = `SELECT CASE WHEN ssl THEN 'tls' ELSE 'plain' END AS kind
  FROM pg_stat_ssl WHERE pid = pg_backend_pid()`;

const bySluice = (url) =>
  openDatabase(url).then(async ({ query }) => (await query(KIND))[0].kind, () => "refused");

const byPsql = (url, env) =>
  postgres.psql(url, KIND, { HOME: process.env.HOME, ...env }).catch(() => "refused");

/** Takes `{ query: kind }`. Where Sluice differs from psql, the kind is `[Sluice's, psql's]`. */
async function expectKinds(expected, host) {
  const actual = {};
  for (const query of Object.keys(expected)) {
    const url = urlOf(query, host);
    const kinds = [await bySluice(url), await byPsql(url, host && { PGHOSTADDR: "127.0.0.1" })];
    actual[query] = kinds[0] === kinds[1] ? kinds[0] : kinds;
  }
  expect(actual).toEqual(expected);
}

test("a self-signed certificate", async () => {
  await serve("self");
  await expectKinds({
    "": "tls",
    "sslmode=disable": "plain",
    "sslmode=allow": "plain",
    "sslmode=prefer": "tls",
    "sslmode=require": "tls",
    "ssl=true": "tls",
    "sslmode=verify-ca": "refused",
    "sslmode=verify-full": "refused",
    "sslmode=verify-full&sslrootcert=self.crt": "tls",
    "sslmode=require&sslrootcert=other.crt": "refused",
    "sslrootcert=system&sslmode=verify-full": "refused",
    "sslmode=required": "refused",
  });
});

test("a server without TLS", async () => {
  await serve();
  await expectKinds({
    "": "plain",
    "sslmode=allow": "plain",
    "sslmode=prefer": "plain",
    "sslmode=require": "refused",
    "sslmode=verify-full&sslrootcert=ca.crt": "refused",
    "sslmode=prefer&sslrootcert=ca.crt": ["refused", "plain"],
  });
});

test.each([
  ["hostssl", { "": "tls", "sslmode=allow": "tls", "sslmode=disable": "refused" }],
  ["hostnossl", { "": "plain", "sslmode=prefer": "plain", "sslmode=require": "refused" }],
])("a server that has only a %s rule", async (kind, expected) => {
  await serve("self", `${kind} all all all trust`);
  await expectKinds(expected);
});

test("a certificate from a private authority", async () => {
  await serve("signed");
  await expectKinds({
    "sslmode=require": "tls",
    "sslmode=require&sslrootcert=ca.crt": "tls",
    "sslmode=verify-ca&sslrootcert=ca.crt": "tls",
    "sslmode=verify-full&sslrootcert=ca.crt": "tls",
    "sslmode=verify-ca&sslrootcert=other.crt": "refused",
    "sslmode=verify-full&sslrootcert=other.crt": "refused",
    "sslrootcert=other.crt": ["refused", "plain"],
  });
});

test("a certificate for another name", async () => {
  await serve("misnamed");
  await expectKinds({
    "sslmode=verify-ca&sslrootcert=ca.crt": "tls",
    "sslmode=verify-full&sslrootcert=ca.crt": "refused",
    "sslmode=require&sslrootcert=ca.crt": ["refused", "tls"],
  });
});

test("a public name is verified by every mode that is given, unless it says otherwise", async () => {
  await serve("self");
  await expectKinds({
    "": "tls",
    "sslmode=allow": ["refused", "plain"],
    "sslmode=prefer": ["refused", "tls"],
    "sslmode=require": ["refused", "tls"],
    "sslmode=require&sslrootcert=self.crt": "tls",
    // psql does not know the driver's own parameters.
    "sslmode=no-verify": ["tls", "refused"],
    "ssl=no-verify": ["tls", "refused"],
    "ssl=0": ["plain", "refused"],
    "sslmode=require&uselibpqcompat=true": ["tls", "refused"],
  }, PUBLIC_NAME);
  expect(await bySluice(urlOf(`sslmode=require&host=${PUBLIC_NAME}`))).toBe("refused");
  for (const host of ["postgres", "db.sluice.svc.cluster.local", "db.internal"]) {
    await expectKinds({ "sslmode=require": "tls" }, host);
  }
});

test("a client certificate, which is read again for each connection", async () => {
  await serve("signed", "hostssl all all all cert");
  await expectKinds({
    "sslmode=require": "refused",
    "sslmode=require&sslcert=client.crt&sslkey=client.key": "tls",
    "sslmode=verify-full&sslrootcert=ca.crt&sslcert=client.crt&sslkey=client.key": "tls",
    "sslmode=require&sslcert=stranger.crt&sslkey=stranger.key": "refused",
  });
  const use = (name) =>
    ["crt", "key"].forEach((end) => copyFileSync(file(`${name}.${end}`), file(`current.${end}`)));
  use("client");
  const { query } = await openDatabase(urlOf("sslcert=current.crt&sslkey=current.key"));
  use("stranger");
  await serve("signed", "hostssl all all all cert");
  await expect(query(KIND)).rejects.toMatchObject({ _tag: "SqlError" });
  use("client");
  expect(await query(KIND)).toEqual([{ kind: "tls" }]);
});

test.each([
  [{ PGSSLMODE: "disable" }, "", "plain"],
  [{ PGSSLMODE: "require" }, "", "tls"],
  [{ PGSSLMODE: "verify-full" }, "", "refused"],
  [{ PGSSLMODE: "verify-full" }, "sslmode=require", "tls"],
  [{ PGSSLMODE: "verify-full" }, "sslcert=client.crt&sslkey=client.key", "refused"],
  [{ PGSSLMODE: "verify-full", PGSSLROOTCERT: "ca.crt" }, "", "tls"],
  [{ PGSSLROOTCERT: "other.crt" }, "sslmode=require", "refused"],
])("the variables %o with the query '%s'", async (variables, query, kind) => {
  await serve("signed");
  const env = Object.entries(variables).map(([name, value]) => [name, withFolder(value)]);
  for (const [name, value] of env) vi.stubEnv(name, value);
  expect([await bySluice(urlOf(query)), await byPsql(urlOf(query), Object.fromEntries(env))])
    .toEqual([kind, kind]);
});

test("the files in ~/.postgresql", async () => {
  const home = join(scratchFolder(), "Ann & Bob 100%");
  vi.stubEnv("HOME", home);
  mkdirSync(join(home, ".postgresql"), { recursive: true });
  const install = (from, to) => copyFileSync(file(from), join(home, ".postgresql", to));
  install("ca.crt", "root.crt");
  install("client.crt", "postgresql.crt");
  install("client.key", "postgresql.key");
  await serve("signed", "hostssl all all all cert");
  await expectKinds({ "": "tls", "sslmode=verify-full": "tls" });
  install("other.crt", "root.crt");
  await expectKinds({ "sslmode=require": "refused" });
});

test("a Unix socket needs no TLS", async () => {
  const sockets = dirname(postgres.writeFile("hba", ""));
  await serve("self", "local all all trust", `unix_socket_directories=${sockets}`);
  const url = `postgres://sluice@/test_1?host=${sockets}&port=${port}&sslmode=verify-full`;
  expect([await bySluice(url), await byPsql(url)]).toEqual(["plain", "plain"]);
});

test("a server that was verified at the start must be verified from then on", async () => {
  const start = (env) =>
    listening(
      sluice(["serve", "--port", "0", "--store", urlOf("sslmode=require"), "--demo"], { env }),
    );
  await serve("signed");
  const [trusting, other] = [await start({ NODE_EXTRA_CA_CERTS: file("ca.crt") }), await start()];
  expect(other.stderr).toContain("the server's certificate is not trusted");
  expect(trusting.stderr).not.toContain("not trusted");

  await serve("self");
  const statusOf = async ({ url }) =>
    (await fetch(`${url}/v1/conversations`, { method: "POST" })).status;
  expect([await statusOf(trusting), await statusOf(other)]).toEqual([503, 200]);
});

test.each([
  [undefined, ""],
  ["self", ""],
  ["self", "sslmode=require"],
  ["signed", "sslmode=verify-full&sslrootcert=ca.crt"],
  ["misnamed", "sslmode=verify-ca&sslrootcert=ca.crt"],
])("under Deno, the certificate %s is taken with '%s'", async (certificate, query) => {
  await serve(certificate, `${certificate ? "hostssl" : "host"} all all all trust`);
  const deno = createRequire(import.meta.url)("deno/install_api.cjs").runInstall();
  const args = ["serve", "--port", "0", "--store", urlOf(query), "--demo"];
  const { url } = await listening(
    launch(deno, ["run", "-A", join(ROOT, "dist/cli/main.js"), ...args], {
      cwd: scratchFolder(),
      env: { DENO_NO_UPDATE_CHECK: "1" },
    }),
  );
  expect((await fetch(`${url}/readyz`)).status).toBe(200);
});

test.each([
  ["self", "host", "sslmode=verify-full", /self-signed certificate\. Set sslrootcert/],
  ["signed", "host", "sslmode=verify-full", /certificate.*\. Set sslrootcert/],
  ["misnamed", "host", "sslrootcert=ca.crt", /does not match.*set sslmode=verify-ca/],
  [undefined, "host", "sslmode=require", /does not support SSL.*set sslmode=disable/],
  ["self", "hostssl", "sslmode=disable", /no encryption.*set sslmode=require/],
  ["self", "cert", "", /with TLS, .*client certificate\. Set sslcert.*Without TLS, no pg_hba/],
  ["self", "cert", "sslcert=stranger.crt&sslkey=stranger.key", /unknown ca.*Set sslcert/s],
  ["self", "cert", "sslcert=client.crt&sslkey=other.key", /mismatch.*key must be that of sslcert/],
  ["self", "host", "sslrootcert=none.crt", /ENOENT.*none\.crt.*must name PEM files/],
  ["self", "host", "sslmode=on", /sslmode is "on", and must be one of disable, allow/],
])(
  "the error names its cause and cure: %s, %s, '%s'",
  async (certificate, rule, query, message) => {
    await serve(
      certificate,
      rule === "cert" ? "hostssl all all all cert" : `${rule} all all all trust`,
    );
    const error = await startGateway({ store: urlOf(query).replace("@", ":SECRET@") }).catch((e) =>
      e
    );
    expect(error.message).toMatch(message);
    expect(error.stack).not.toContain("SECRET");
  },
);
