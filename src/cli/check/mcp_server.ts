import { Context, Effect, Either, Layer } from "effect";
import { DEFAULT_TENANT } from "../../domain/caller.ts";
import type { McpServerConfig, Settings } from "../../domain/config/schema.ts";
import { allTenants } from "../../domain/config/tenants.ts";
import type { Binding } from "../../domain/tools/mcp_server.ts";
import { checkListings } from "../../pipeline/check/mcp_server.ts";
import type { CheckResult } from "../../pipeline/check/result.ts";
import { bindConfiguredServer } from "../../pipeline/prepare/tools/bindings.ts";
import { Config } from "../../services/config.ts";
import { CredentialStore, makeCredentials } from "../../services/store/credential_store.ts";
import { McpClients } from "../../services/tools/mcp/mcp_clients.ts";
import { signInId } from "../../services/tools/mcp/oauth/grant.ts";
import { redirectLogs } from "../logging.ts";
import { credentialsLayer } from "../store.ts";

/** Connects to a server, lists its tools, and stops it again. It calls none of them. */
export const checkMcpServer = (
  label: string,
  config: McpServerConfig,
): Effect.Effect<CheckResult, never, Config> =>
  Effect.gen(function* () {
    const settings = yield* Config;
    const options = { settings, tenant: DEFAULT_TENANT, headers: {}, thread: "" };
    const binding = yield* Effect.orDie(bindConfiguredServer(label, options));
    // A crashed server's output is logged, and often says what is missing.
    const logged = new Set<string>();
    const listings = yield* listWithEachSignIn(binding, tenantsOf(config, settings)).pipe(
      redirectLogs((message) => logged.add(message)),
    );
    const output = [...logged].flatMap((entry) => entry.split("\n").slice(1));
    return checkListings([label, config], settings, listings, output);
  });

/** The tenants that could have a sign-in of their own. */
const tenantsOf = ({ isolation, tenants }: McpServerConfig, settings: Settings) =>
  isolation === "shared" ? [] : tenants ?? allTenants(settings);

const TENANTS_AT_ONCE = 4;

/** Lists the tools with the sign-in for all tenants, and as each tenant that does not use that one. */
const listWithEachSignIn = Effect.fnUntraced(
  function* (binding: Binding, tenants: ReadonlyArray<string>) {
    const { endpoint } = binding;
    const oauth = endpoint._tag === "Http" ? endpoint.oauth : undefined;
    if (endpoint._tag === "Stdio" || oauth === undefined) return [yield* listTools(binding)];
    // A store that cannot be opened has a line of its own.
    const credentials = yield* Layer.build(credentialsLayer).pipe(
      Effect.map(Context.get(CredentialStore)),
      Effect.orElse(() => makeCredentials()),
    );
    const listAs = (tenant?: string) =>
      Effect.provideService(listTools({ ...binding, tenant }), CredentialStore, credentials);
    const withOwn = yield* Effect.filter(
      tenants,
      (tenant) =>
        credentials.find([signInId({ endpoint, oauth }, tenant)]).pipe(
          Effect.match({ onSuccess: ({ version }) => version !== "", onFailure: () => false }),
        ),
    );
    const forAll = yield* listAs();
    if (withOwn.length === 0) return [forAll];
    const each = yield* Effect.forEach(Either.isLeft(forAll) ? tenants : withOwn, listAs, {
      concurrency: TENANTS_AT_ONCE,
    });
    return Either.isLeft(forAll) ? each : [forAll, ...each];
  },
  Effect.scoped,
);

const listTools = (binding: Binding) =>
  Effect.flatMap(McpClients, (clients) => clients.listTools(binding)).pipe(
    Effect.provide(McpClients.layer),
    Effect.either,
  );
