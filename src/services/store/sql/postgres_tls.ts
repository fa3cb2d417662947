// Gives `sslmode` its meanings from libpq. The driver knows no fallbacks and reads most modes as
// verify-full, so each mode becomes a list of URLs that the driver cannot misread.
import { existsSync } from "node:fs";
import { isIP } from "node:net";
import { homedir } from "node:os";
import { join } from "node:path";
import { SqlError } from "@effect/sql/SqlError";
import { Effect, Either, Redacted, type Scope } from "effect";
import { isPublicAddress, withoutBrackets } from "../../../domain/hosts.ts";
import { describeCause } from "../../../domain/text.ts";
import { codeOf } from "./database.ts";

/** The modes that allow only one kind of connection. `no-verify` is the driver's own. */
type ExactMode = "disable" | "no-verify" | "verify-ca" | "verify-full";

/** What each mode tries, in order. */
const MODES = new Map<string, ReadonlyArray<ExactMode>>([
  ["disable", ["disable"]],
  ["allow", ["disable", "no-verify"]],
  ["prefer", ["verify-full", "no-verify", "disable"]],
  ["require", ["verify-full", "no-verify"]],
  ["no-verify", ["no-verify"]],
  ["verify-ca", ["verify-full", "verify-ca"]],
  ["verify-full", ["verify-full"]],
]);

/** With no mode, libpq encrypts if it can. */
const DEFAULT: ReadonlyArray<ExactMode> = ["no-verify", "disable"];

/** Each is named by a URL parameter or a variable, or else found in libpq's folder. */
const FILES = {
  sslrootcert: "root.crt",
  sslcert: "postgresql.crt",
  sslkey: "postgresql.key",
};

/** No public authority certifies a name with one label, or one under a reserved domain. */
const INTERNAL_NAME = /^[^.]+$|\.(localhost|local|internal|test|home\.arpa|lan|svc)$/i;

type Params = Readonly<Record<string, string | undefined>>;

interface Attempt {
  readonly mode: ExactMode;
  readonly url: Redacted.Redacted;
}

const libpqFolder = (env: Params): string =>
  process.platform === "win32"
    ? join(env.APPDATA ?? "", "postgresql")
    : join(homedir(), ".postgresql");

/** The mode that was asked for, in libpq's words or in the driver's. */
function requestedMode(params: Params, env: Params): string | undefined {
  const { sslmode, ssl = "", sslrootcert } = params;
  if (params.uselibpqcompat === "true" && (sslmode === "prefer" || sslmode === "require")) {
    return sslmode === "require" && sslrootcert ? "verify-ca" : "no-verify";
  }
  if (sslmode) return sslmode;
  if (/^(true|1)$/.test(ssl) || Object.keys(FILES).some((name) => params[name])) {
    return env.PGSSLMODE?.startsWith("verify-") ? env.PGSSLMODE : "require";
  }
  if (ssl) return /^(false|0)$/.test(ssl) ? "disable" : ssl;
  return env.PGSSLMODE || undefined;
}

/** The connections that a URL allows, in the order in which to try them. */
function planAttempts(url: string, env: Params): Either.Either<ReadonlyArray<Attempt>, string> {
  const [, base = "", query = ""] = /^([^?#]*)\??([^#]*)/.exec(url) ?? [];
  const params: Params = Object.fromEntries(new URLSearchParams(query));
  const host = withoutBrackets(
    params.host || URL.parse(base)?.hostname || env.PGHOST || "localhost",
  );
  const requested = requestedMode(params, env);
  const allowed = requested === undefined ? DEFAULT : MODES.get(requested);
  if (allowed === undefined) {
    return Either.left(
      `sslmode is "${requested}", and must be one of ${[...MODES.keys()].join(", ")}`,
    );
  }

  const named = (name: string) => params[name] || env[`PG${name.toUpperCase()}`];
  const files: Params = Object.fromEntries(
    Object.entries(FILES).map(([name, file]) => {
      const usual = join(libpqFolder(env), file);
      return [name, named(name) || (existsSync(usual) ? usual : "")];
    }),
  );
  // Of two parameters with one name, the driver takes the last.
  const attempt = (mode: ExactMode, overrides?: Params): Attempt => {
    const added = {
      ...files,
      ...overrides,
      sslmode: mode,
      uselibpqcompat: `${mode === "verify-ca"}`,
    };
    const pairs = Object.entries(added).map(([name, value]) => `${name}=${escapeValue(value)}`);
    return { mode, url: Redacted.make(`${base}?${[query, ...pairs].join("&")}`) };
  };
  const unencrypted = attempt("disable", { sslrootcert: "", sslcert: "", sslkey: "" });
  const publiclyVerified = attempt("verify-full", { sslrootcert: "" });

  const isUnixSocket = /^(\/|%2f)/i.test(host);
  if (isUnixSocket || requested === "disable") return Either.right([unencrypted]);
  if (files.sslrootcert === "system") return Either.right([publiclyVerified]);

  // If the server could prove who it is, a fallback would let an impostor simply not do so.
  const isVerifiable = Boolean(files.sslrootcert) ||
    (isIP(host) ? isPublicAddress(host) : !INTERNAL_NAME.test(host));
  const mustVerify = requested === "verify-ca"
    ? !files.sslrootcert
    : isVerifiable && (allowed[0] === "verify-full" || params.sslmode === "allow");

  return Either.right((mustVerify ? ["verify-full" as const] : allowed).flatMap((mode) => {
    if (mode === "disable") return [unencrypted];
    // A root.crt that nothing names may have been put there for another server.
    const isRootUnnamed = Boolean(files.sslrootcert) && !named("sslrootcert");
    return mode === "verify-full" && isRootUnnamed
      ? [publiclyVerified, attempt(mode)]
      : [attempt(mode)];
  }));
}

/** Escapes only what it must, since the driver escapes a URL again if its password has a space. */
const escapeValue = (value: string): string => value.replace(/[%&#+ ]/g, encodeURIComponent);

const NO_TLS = /does not support SSL/;

/** Each pattern is matched against an error's code and message. */
const CURES: ReadonlyArray<readonly [RegExp, string]> = [
  [
    /^(\w*SELF_SIGNED_CERT|UNABLE_TO_(VERIFY|GET_ISSUER)|CERT_SIGNATURE_FAILURE)/,
    "Set sslrootcert to the file of the certificate that signed the server's, or set " +
    "sslmode=no-verify to encrypt without checking who answers",
  ],
  [
    /^ERR_TLS_CERT_ALTNAME_INVALID/,
    "Connect by a name that is in the certificate, or set sslmode=verify-ca and sslrootcert",
  ],
  [/^CERT_HAS_EXPIRED/, "Renew the server's certificate"],
  [NO_TLS, "Turn on ssl in the server's settings, or set sslmode=disable"],
  [/^28000 .*(no encryption|SSL off)/, "If the server takes only TLS, set sslmode=require"],
  [
    /^28000 .*client certificate|^ERR_SSL_\w*ALERT_UNKNOWN_CA/,
    "Set sslcert and sslkey to a client certificate that the server trusts, and its key",
  ],
  [
    /^(ENOENT|EACCES|EISDIR) \w+: .*, (open|read)|^ERR_OSSL/,
    "sslrootcert, sslcert and sslkey must name PEM files, and the key must be that of sslcert, " +
    "with no password",
  ],
];

const explain = (error: SqlError): string => {
  const message = describeCause(error).trim();
  const cure = CURES.find(([pattern]) => pattern.test(`${codeOf(error)} ${message}`))?.[1];
  return cure ? `${message}. ${cure}` : message;
};

const failure = (message: string) => new SqlError({ cause: new Error(message) });

/**
 * Tries each kind of connection that the URL allows, and returns the first client that connects.
 * All of that client's connections are of the same kind, so none is ever weaker than its first.
 */
export const negotiateTls = Effect.fnUntraced(function* <Client, R>(
  url: Redacted.Redacted,
  connect: (url: Redacted.Redacted) => Effect.Effect<Client, SqlError, R | Scope.Scope>,
  isUnreachable: (error: SqlError) => boolean,
): Effect.fn.Return<Client, SqlError, R | Scope.Scope> {
  const attempts = yield* Either.mapLeft(planAttempts(Redacted.value(url), process.env), failure);
  // The last failure with TLS, and the one without.
  const failures: { encrypted?: string; unencrypted?: string } = {};
  for (const { mode, url } of attempts) {
    const client = yield* Effect.either(connect(url));
    if (Either.isRight(client)) {
      if (mode === "no-verify" && attempts[0]?.mode === "verify-full") yield* warnUnverified;
      return client.right;
    }
    // A server that is only starting up must not lead to a weaker connection.
    if (isUnreachable(client.left)) return yield* client.left;
    failures[mode === "disable" ? "unencrypted" : "encrypted"] = explain(client.left);
  }
  const { encrypted = "", unencrypted = "" } = failures;
  if (!encrypted || !unencrypted) return yield* failure(encrypted || unencrypted);
  return yield* failure(
    NO_TLS.test(encrypted) || encrypted === unencrypted
      ? unencrypted
      : `with TLS, ${encrypted}. Without TLS, ${unencrypted}`,
  );
});

const warnUnverified = Effect.logWarning(
  "The connection to PostgreSQL is encrypted, but the server's certificate is not trusted. Set " +
    "sslrootcert to verify it, or sslmode=no-verify to accept that.",
);
