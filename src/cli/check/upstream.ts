import { Effect, Either, Option } from "effect";
import type { UpstreamConfig } from "../../domain/config/schema.ts";
import { type GatewayError, toHttpError } from "../../domain/errors.ts";
import { brokenUpstream } from "../../domain/protocols/errors.ts";
import { APIS, PROTOCOLS } from "../../domain/protocols/mod.ts";
import { quote } from "../../domain/text.ts";
import type { Config } from "../../services/config.ts";
import { fetchModels } from "../../services/upstream/catalog.ts";
import {
  apiUrl,
  type Endpoint,
  isVersioned,
  makeEndpoint,
} from "../../services/upstream/endpoint.ts";
import { CONNECTION_FAILED, httpTransport } from "../../services/upstream/transport.ts";
import { fail, type Finding, listing, ok, warn } from "./result.ts";

const PATIENCE = "10 seconds";

type Fault = "unreachable" | "key" | "route";

/** Tries a model server's route and its list of models, without running a model. */
export const checkUpstream = (
  name: string,
  config: UpstreamConfig,
): Effect.Effect<Finding, never, Config> =>
  Effect.scoped(Effect.gen(function* () {
    const transport = yield* httpTransport;
    const serverWith = (changes: Partial<UpstreamConfig>) =>
      makeEndpoint(name, { ...config, ...changes }, transport);
    const server = serverWith({});
    const refusal = yield* knock(server);
    if (Option.isNone(refusal)) return yield* checkModels(server);

    const { fault, message } = refusal.value;
    if (fault !== "route") return fail(message, MENDS[fault]);
    const better = yield* Effect.findFirst(
      alternativesTo(config),
      ({ changes }) =>
        Effect.map(knock(serverWith(changes)), (tried) =>
          !Option.exists(tried, ({ fault }) => fault !== "key")),
    );
    return fail(message, Option.getOrUndefined(better)?.mend ?? MENDS.route);
  }));

const MENDS: Readonly<Record<Fault, string>> = {
  unreachable: "Start the model server and see its log, or correct its url.",
  key: "Set its apiKey, or SLUICE_UPSTREAM_API_KEY, to a key that the server accepts.",
  route: "Set its url to the base of an OpenAI-compatible API, which often ends in /v1.",
};

/** Sends an empty request. Refusing that as invalid shows that the route and the key are right. */
const knock = ({ name, config, send }: Endpoint) =>
  Effect.scoped(send(PROTOCOLS[config.api].path, {})).pipe(
    Effect.timeoutFail({
      duration: PATIENCE,
      onTimeout: () =>
        brokenUpstream(`Upstream ${quote(name)} did not answer in ${PATIENCE}.`, CONNECTION_FAILED),
    }),
    Effect.match({
      onSuccess: () => Option.none(),
      onFailure: (error) =>
        Option.map(
          Option.fromNullable(faultIn(error)),
          (fault) => ({ fault, message: error.message }),
        ),
    }),
  );

const faultIn = (error: GatewayError): Fault | undefined => {
  const { status, error: { code, message } } = toHttpError(error);
  if (status === 401 || status === 403) return "key";
  // Some servers say with a 404 that the request names no model of theirs.
  if (status === 404) return /: .*\bmodel\b/i.test(message) ? undefined : "route";
  if (status === 405 || status === 501) return "route";
  // Others answer an invalid request with 500, so only a gateway's errors count.
  return code === CONNECTION_FAILED || status >= 502 ? "unreachable" : undefined;
};

const alternativesTo = ({ url, api }: UpstreamConfig) => {
  const versioned = apiUrl(url, "v1");
  return [
    ...APIS.filter((other) => other !== api).map((other) => ({
      changes: { api: other },
      mend: `It answers at /${PROTOCOLS[other].path}. Set api to ${other}.`,
    })),
    ...isVersioned(apiUrl(url, "")) ? [] : [{
      changes: { url: versioned.href },
      mend: `It answers under ${versioned.pathname}. Add /v1 to its url.`,
    }],
  ];
};

const checkModels = (server: Endpoint): Effect.Effect<Finding> =>
  Effect.map(Effect.either(fetchModels(server)), (result) => {
    const { api, models, aliases } = server.config;
    const ids = Either.getOrElse(result, () => []).map(({ id }) => id);
    if (Either.isLeft(result)) {
      const fault = faultIn(result.left);
      if (fault !== "route") return fail(result.left.message, MENDS[fault ?? "unreachable"]);
    }
    if (ids.length === 0) {
      return warn(
        Either.isLeft(result) ? result.left.message : "It answers, but lists no models.",
        "Load a model, or correct its url. A server that keeps no list needs no change.",
      );
    }
    const seen = `${api} API, ${listing(ids, "model")}`;
    const unlisted = [...models.filter((id) => !id.includes("*")), ...Object.values(aliases)]
      .find((id) => !ids.includes(id));
    if (unlisted !== undefined) {
      return warn(seen, `It does not list ${quote(unlisted)}. Correct its models or aliases.`);
    }
    return ids.some(server.serves) || Object.keys(aliases).length > 0
      ? ok(seen)
      : warn(seen, "None of these matches its models, so no request can name one.");
  });
