// Adds an access token to each request of a connection, and renews it when it has expired.
import { Cause, Clock, Effect, Exit, Runtime } from "effect";
import type { Response } from "undici";
import { usesClientCredentials } from "../../../../domain/config/oauth.ts";
import type { StoreError } from "../../../../domain/errors.ts";
import { asObject, parseJson } from "../../../../domain/json.ts";
import { quote } from "../../../../domain/text.ts";
import { loginRequest } from "../../../../domain/tools/sign_in.ts";
import type { Credential } from "../../../store/credential_store.ts";
import { McpError } from "../connection.ts";
import type { ServerAccess } from "../fetch.ts";
import { challengeOf, offersOAuth } from "./discovery.ts";
import { clientCredentialsId, encodeGrant, grantIn, missingScopeId, signInId } from "./grant.ts";
import { renewalOf } from "./renew.ts";
import type { OAuthFailure, OAuthServer } from "./server.ts";

/** Whose connection it is. */
interface Tenancy {
  /** Absent if tenants share the connection, which then never uses the sign-in of one. */
  readonly tenant?: string;
  /** Whether there are no others, so that a sign-in for all is as good as its own. */
  readonly isOnlyTenant: boolean;
}

/** What one connection knows of its tokens. */
interface State extends Tenancy {
  readonly server: OAuthServer;
  /** What the store gave last. */
  credential?: Credential;
  /** The sign-in of the first request. Its id is empty if that had none. */
  signInId?: string;
  sentTokens: ReadonlyArray<string>;
}

export const withOAuth = (server: OAuthServer, tenancy: Tenancy): Effect.Effect<ServerAccess> =>
  Effect.map(Effect.runtime(), (runtime) => {
    const state: State = { ...tenancy, server, sentTokens: [] };
    return {
      tokens: () => state.sentTokens,
      fetch: async (url, init = {}) => {
        if (new URL(url).origin !== server.endpoint.url.origin) {
          return server.network.trusted(url, init);
        }
        // Effect logs the error of a fiber that fails, and a missing sign-in is no fault.
        const exit = await Runtime.runPromise(runtime)(
          Effect.exit(authorize(state, { url, init })),
        );
        if (Exit.isSuccess(exit)) return exit.value;
        const error = Cause.squash(exit.cause);
        // An `McpError` would say that the call did not run, and a resumed one has.
        const isResumed = new Headers(init.headers).has("last-event-id");
        throw error instanceof McpError && isResumed ? new Error(error.message) : error;
      },
    };
  });

interface FetchArguments {
  readonly url: string | URL;
  readonly init: RequestInit;
}

/** A server checks the token before it runs anything, so a request that got 401 may be sent again. */
const authorize = Effect.fnUntraced(function* (state: State, request: FetchArguments) {
  const { server } = state;
  const found = yield* lookUp(state);
  yield* keepToOneSignIn(state, found, request);
  const { accessToken, renewAt = Infinity } = grantIn(server, found);
  const isDue = accessToken === undefined || renewAt <= (yield* Clock.currentTimeMillis);
  let credential = isDue ? yield* renew(state, found) : found;
  let response = yield* send(state, credential, request);

  if (response.status === 401) {
    const refused = credential;
    const replace = Effect.gen(function* () {
      const latest = yield* Effect.mapError(read(state), (error) => cannotRenew(state, error));
      yield* keepToOneSignIn(state, latest, request);
      const isUnchanged = latest.version === refused.version;
      return isUnchanged && refused === found ? yield* renew(state, latest) : latest;
    });
    credential = yield* Effect.tapError(replace, () => discard(response));
    const token = grantIn(server, credential).accessToken;
    if (token !== undefined && credential.version !== refused.version) {
      yield* discard(response);
      response = yield* send(state, credential, request);
    }
  }
  const error = yield* refusalOf(state, credential, response);
  return error ? yield* Effect.zipRight(discard(response), error) : response;
});

/** A request does not wait longer for a store that is down. It goes with the token that it has. */
const LOOK_UP_TIMEOUT = "1 second";

/** Stands for a credential that could not be read. Like a missing one, it has no version. */
const STORE_WAS_DOWN: Credential = { id: "", version: "" };

/**
 * Asks the store each time, since a login or another process may have changed it. A server that has
 * shown no sign of OAuth is spared that after its first request.
 */
const lookUp = (state: State): Effect.Effect<Credential> =>
  state.credential?.version === "" && !state.server.oauth.isDeclared
    ? Effect.succeed(state.credential)
    : Effect.orElseSucceed(
      Effect.timeout(read(state), LOOK_UP_TIMEOUT),
      () => state.credential ??= STORE_WAS_DOWN,
    );

const read = (state: State): Effect.Effect<Credential, StoreError> => {
  const { server, tenant } = state;
  const ids = usesClientCredentials(server.oauth)
    ? [clientCredentialsId(server)]
    : [signInId(server, tenant), signInId(server)];
  return Effect.map(server.credentials.find(ids), (found) => state.credential = found);
};

/**
 * A session and its list of tools belong to the person who was signed in. After another login, this
 * error makes the pool open a new connection and send the request there.
 */
const keepToOneSignIn = (
  state: State,
  credential: Credential,
  { init: { body } }: FetchArguments,
) => {
  const id = grantIn(state.server, credential).signIn?.id ?? "";
  if ((state.signInId ??= id) === id) return Effect.void;
  const { method } = asObject(typeof body === "string" ? parseJson(body) : undefined);
  return method === "tools/list" || method === "tools/call"
    ? new McpError({ reason: "Undelivered", message: "There is a new sign-in to the server." })
    : Effect.void;
};

/** Gives the same credential back if only a person could renew it. */
const renew = (state: State, stale: Credential): Effect.Effect<Credential, McpError> => {
  const { server } = state;
  const renewal = renewalOf(server, grantIn(server, stale));
  if (renewal === undefined) return Effect.succeed(stale);
  const known = stale === STORE_WAS_DOWN ? read(state) : Effect.succeed(stale);
  const logged = Effect.tapError(
    Effect.map(renewal, encodeGrant),
    ({ message }) => Effect.logWarning(`MCP server ${quote(server.oauth.label)}: ${message}`),
  );
  return Effect.flatMap(known, (known) => server.credentials.renew(known, logged)).pipe(
    Effect.mapBoth({
      onSuccess: (renewed) => state.credential = renewed,
      onFailure: (error) => cannotRenew(state, error, stale),
    }),
  );
};

const MAX_SENT_TOKENS = 16;

const send = (state: State, credential: Credential, { url, init }: FetchArguments) => {
  const token = grantIn(state.server, credential).accessToken;
  const headers = new Headers(init.headers);
  if (token !== undefined) {
    headers.set("authorization", `Bearer ${token}`);
    if (!state.sentTokens.includes(token)) {
      state.sentTokens = [token, ...state.sentTokens].slice(0, MAX_SENT_TOKENS);
    }
  }
  // The transport reads a network error as it was thrown, so it is a defect here.
  return Effect.promise(() => state.server.network.trusted(url, { ...init, headers }));
};

const discard = ({ body }: Response) =>
  Effect.ignore(Effect.tryPromise(async () => body?.cancel()));

/** The error for a last answer that asks for a sign-in or a wider scope. */
const refusalOf = Effect.fnUntraced(
  function* (state: State, credential: Credential, response: Response) {
    if (response.status !== 401 && response.status !== 403) return undefined;
    const { server } = state;
    const challenge = challengeOf(response);
    const hasToken = grantIn(server, credential).accessToken !== undefined;
    if (response.status === 403) {
      return hasToken && challenge.error === "insufficient_scope"
        ? yield* needsScope(state, credential, challenge.scope ?? "")
        : undefined;
    }
    if (usesClientCredentials(server.oauth)) {
      return httpError(
        401,
        "The server refused a new token. Check oauth.clientId and oauth.scope.",
      );
    }
    if (credential.version !== "") {
      const why = credential.text
        ? "The sign-in is no longer valid."
        : "The sign-in was sealed with a key that is not in sealKeys. Add that key, or sign in.";
      return httpError(401, `${why} ${askForLogin(state, credential)}`);
    }
    if (!server.oauth.isDeclared && !(yield* offersOAuth(server, challenge))) return undefined;
    const why = server.credentials.isShared
      ? "The server needs a sign-in."
      : "The server needs a sign-in, which Sluice can keep only in SQLite or PostgreSQL. Set 'store'.";
    return httpError(401, `${why} ${askForLogin(state, credential)}`);
  },
);

const needsScope = Effect.fnUntraced(
  function* (state: State, credential: Credential, scope: string) {
    const { server } = state;
    const why = `The server needs ${scope === "" ? "a wider scope" : `the scope ${quote(scope)}`}.`;
    if (usesClientCredentials(server.oauth)) return httpError(403, `${why} Add it to oauth.scope.`);
    const id = missingScopeId(server, ownerOf(state, credential));
    yield* Effect.ignore(server.credentials.write(id, scope));
    return httpError(403, `${why} ${askForLogin(state, credential)}`);
  },
);

const cannotRenew = (state: State, error: OAuthFailure | StoreError, stale?: Credential) => {
  if (error._tag === "StoreError") return httpError(503, "The store of sign-ins did not answer.");
  if (error.isTransient) return httpError(502, error.message);
  return stale && grantIn(state.server, stale).signIn
    ? httpError(401, `The token could not be refreshed. ${askForLogin(state, stale)}`)
    : httpError(401, error.message);
};

/** The tenant whose sign-in is in use, or who should make one. It is absent for that of all. */
const ownerOf = ({ server, tenant, isOnlyTenant }: State, { id, version }: Credential) => {
  if (version === "") return isOnlyTenant ? undefined : tenant;
  return id === signInId(server) ? undefined : tenant;
};

const askForLogin = (state: State, credential: Credential) =>
  loginRequest(state.server.oauth.label, ownerOf(state, credential));

/** A request that fails for want of a token has run nothing on the server. */
const httpError = (code: number, message: string) =>
  new McpError({ reason: "Http", code, message, unsent: true });
