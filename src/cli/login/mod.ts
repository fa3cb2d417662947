import { Duration, Effect, Either, Layer, Queue } from "effect";
import { DEFAULT_TENANT } from "../../domain/caller.ts";
import { describeIssue } from "../../domain/config/decode.ts";
import { Timeout } from "../../domain/config/fields.ts";
import { usesClientCredentials } from "../../domain/config/oauth.ts";
import type { Settings } from "../../domain/config/schema.ts";
import { didYouMean } from "../../domain/config/suggest.ts";
import { decode } from "../../domain/decode.ts";
import { ConfigError } from "../../domain/errors.ts";
import { quote } from "../../domain/text.ts";
import { bindConfiguredServer } from "../../pipeline/prepare/tools/bindings.ts";
import { Config } from "../../services/config.ts";
import { CredentialStore } from "../../services/store/credential_store.ts";
import { makeNetwork } from "../../services/tools/mcp/network.ts";
import { type PendingLogin, startLogin } from "../../services/tools/mcp/oauth/login.ts";
import { OAuthFailure } from "../../services/tools/mcp/oauth/server.ts";
import { ExitCode } from "../exit_code.ts";
import type { LoginFlags } from "../flags.ts";
import { sanitizeOneLine } from "../sanitize.ts";
import { type Screen, withScreen } from "../screen.ts";
import { checkTenantFlag, type CommandEffect, withStartup } from "../startup.ts";
import { credentialsLayer, describeStore } from "../store.ts";
import { listenForRedirects, type Redirect } from "./callback.ts";

/** `sluice login`: signs in to an MCP server, and leaves the tokens in the store for `serve`. */
export const login = (flags: LoginFlags, label: string): CommandEffect<ExitCode> =>
  withScreen((screen) =>
    withStartup(flags, ({ settings }) =>
      signIn(label, flags, screen).pipe(
        Effect.provideService(Config, settings),
        Effect.catchIf((error) => error._tag !== "ConfigError", ({ message }) => {
          screen.note(`sluice: ${sanitizeOneLine(message)}`);
          return Effect.succeed(ExitCode.failed);
        }),
      ))
  );

const signIn = Effect.fnUntraced(function* (label: string, flags: LoginFlags, screen: Screen) {
  const settings = yield* Config;
  const { tenant } = flags;
  const timeout = yield* Either.mapLeft(
    decode(Timeout, flags.timeout ?? "5 minutes"),
    (issue) => new ConfigError({ message: describeIssue({ ...issue, path: ["--timeout"] }) }),
  );
  const { endpoint, oauth } = yield* findServer(label, settings);
  const problem = checkTenant(label, tenant, settings) ?? checkStore(settings);
  if (problem !== undefined) return yield* new ConfigError({ message: problem });

  const credentials = yield* Effect.provide(CredentialStore, yield* Layer.build(credentialsLayer));
  const network = yield* makeNetwork;
  const server = { endpoint, oauth, network, credentials, allowNet: () => settings.allowNet };
  const { redirectUri, redirects } = yield* listenForRedirects(oauth);
  const pending = yield* startLogin(server, tenant, redirectUri);
  screen.note(`To sign in to ${quote(label)}, open this page in a browser:`);
  screen.print(`${pending.url.href}\n`);
  screen.note(`Waiting for the browser to come back to ${redirectUri}`);

  const { query, answer } = yield* Effect.timeoutFail(awaitRedirect(pending, redirects, screen), {
    duration: timeout,
    onTimeout: () =>
      new OAuthFailure({
        message: `The browser did not come back in ${Duration.format(timeout)}.`,
      }),
  });
  const grant = yield* Effect.tapBoth(pending.finish(query), {
    onSuccess: () => answer(200, "Sluice is signed in. You can close this page."),
    onFailure: () => answer(400, "Sluice could not sign in. The terminal says why."),
  });
  const whom = tenant === undefined ? "every tenant" : `the tenant ${quote(tenant)}`;
  screen.note(`Signed in to ${quote(label)} for ${whom} (${describeStore(settings.store)}).`);
  if (grant.refreshToken === undefined && grant.renewAt !== undefined) {
    screen.note("There is no refresh token, so you must sign in again when this token expires.");
  }
  return ExitCode.ok;
});

/** Any web page can send the browser to loopback, so a wrong `state` does not end the login. */
const awaitRedirect = Effect.fnUntraced(
  function* ({ state }: PendingLogin, redirects: Queue.Dequeue<Redirect>, screen: Screen) {
    for (;;) {
      const redirect = yield* Queue.take(redirects);
      if (redirect.query.get("state") === state) return redirect;
      screen.note("A redirect was ignored, because its state is not this sign-in's.");
      yield* redirect.answer(400, "This is not the sign-in that Sluice is waiting for.");
    }
  },
);

const SAME_CONFIG = " Give this command the same --config as the one that asked for the sign-in.";

const findServer = Effect.fnUntraced(function* (label: string, settings: Settings) {
  const refuse = (message: string) => new ConfigError({ message });
  const options = { settings, tenant: DEFAULT_TENANT, headers: {}, thread: "" };
  const { endpoint } = yield* Effect.mapError(
    bindConfiguredServer(label, options),
    ({ message }) =>
      refuse(message + (didYouMean(label, Object.keys(settings.mcpServers)) || SAME_CONFIG)),
  );
  if (endpoint._tag === "Stdio") {
    return yield* refuse(`${quote(label)} is a command. Only a server with a url has a sign-in.`);
  }
  const { oauth } = endpoint;
  if (oauth === undefined) {
    return yield* refuse(
      `${quote(label)} would not use a sign-in: it has an Authorization header, or oauth is false.`,
    );
  }
  if (usesClientCredentials(oauth)) {
    return yield* refuse(
      `${quote(label)} uses client credentials, which need no sign-in. To sign in as a person, ` +
        "set its oauth.grant to authorization_code.",
    );
  }
  return { endpoint, oauth };
});

const checkTenant = (label: string, tenant: string | undefined, settings: Settings) => {
  if (tenant === undefined) return undefined;
  const { isolation, tenants } = settings.mcpServers[label] ?? {};
  if (isolation === "shared") {
    return `--tenant: all tenants share one connection to ${quote(label)} (isolation: shared), ` +
      "so they share its sign-in too. Leave the flag out, or change the isolation.";
  }
  const isExcluded = tenants?.includes(tenant) === false;
  return checkTenantFlag(tenant, settings) ??
    (isExcluded
      ? `--tenant: ${quote(tenant)} is not among the tenants of ${quote(label)}.`
      : undefined);
};

const checkStore = ({ store }: Settings) =>
  store._tag === "Memory"
    ? "store: a sign-in that is kept in memory would end with this command. Give it and " +
      "sluice serve the same SQLite file or PostgreSQL database, as in --store sqlite:sluice.db."
    : undefined;
