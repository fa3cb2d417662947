import { Effect } from "effect";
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
import { type CheckResult, describeList, fail, ok, warn } from "./result.ts";

const TIMEOUT = "10 seconds";

type Problem = "unreachable" | "unready" | "key" | "route";

export interface ServerResult extends CheckResult {
  /** Whether it gave no answer at all, as opposed to a refusal. */
  readonly isDown?: boolean;
}

/** Tries a model server's route and its list of models, without running a model. */
export const checkServer = (
  name: string,
  config: UpstreamConfig,
): Effect.Effect<ServerResult, never, Config> =>
  Effect.scoped(Effect.gen(function* () {
    const transport = yield* httpTransport;
    const endpointWith = (changes: Partial<UpstreamConfig>) =>
      makeEndpoint(name, { ...config, ...changes }, transport);
    const endpoint = endpointWith({});
    const failure = yield* probe(endpoint);
    if (failure?.problem === undefined) return yield* checkList(endpoint);
    if (failure.problem !== "route") return failWith(failure.problem, failure.message);

    for (const { changes, advice } of alternativesTo(config)) {
      const problem = (yield* probe(endpointWith(changes)))?.problem;
      if (problem === undefined || problem === "key") return fail(failure.message, advice);
    }
    return fail(failure.message, ADVICE.route);
  }));

const ADVICE: Readonly<Record<Problem, string>> = {
  unreachable: "Start the model server and see its log, or correct its url.",
  unready: "If it is loading its model, wait and check again. Otherwise see its log.",
  key: "Set its apiKey, or SLUICE_UPSTREAM_API_KEY, to a key that the server accepts.",
  route: "Set its url to the base of an OpenAI-compatible API, which often ends in /v1.",
};

const failWith = (problem: Problem, message: string): ServerResult => ({
  ...fail(message, ADVICE[problem]),
  isDown: problem === "unreachable" || problem === "unready",
});

/** Sends an empty request. If the server refuses it as invalid, the route and the key are right. */
const probe = ({ name, config, send }: Endpoint) =>
  Effect.scoped(send(PROTOCOLS[config.api].path, {})).pipe(
    Effect.timeoutFail({
      duration: TIMEOUT,
      onTimeout: () =>
        brokenUpstream(`Upstream ${quote(name)} did not answer in ${TIMEOUT}.`, CONNECTION_FAILED),
    }),
    Effect.match({
      onSuccess: () => undefined,
      onFailure: (error) => ({ problem: problemOf(error), message: error.message }),
    }),
  );

const problemOf = (error: GatewayError): Problem | undefined => {
  const { status, error: { code, message } } = toHttpError(error);
  if (status === 401 || status === 403) return "key";
  // Some servers say with a 404 that the request names no model of theirs.
  if (status === 404) return /: .*\bmodel\b/i.test(message) ? undefined : "route";
  if (status === 405 || status === 501) return "route";
  if (status === 503) return "unready";
  // Others answer an invalid request with 500, so only 502 and above mean that it is down.
  return code === CONNECTION_FAILED || status >= 502 ? "unreachable" : undefined;
};

const alternativesTo = ({ url, api }: UpstreamConfig) => {
  const versioned = apiUrl(url, "v1");
  return [
    ...APIS.filter((other) => other !== api).map((other) => ({
      changes: { api: other },
      advice: `It answers at /${PROTOCOLS[other].path}. Set api to ${other}.`,
    })),
    ...isVersioned(apiUrl(url, "")) ? [] : [{
      changes: { url: versioned.href },
      advice: `It answers under ${versioned.pathname}. Add /v1 to its url.`,
    }],
  ];
};

const checkList = (endpoint: Endpoint): Effect.Effect<ServerResult> =>
  Effect.match(fetchModels(endpoint), {
    onSuccess: (listed) => {
      const models = listed.map(({ id }) => id);
      return { ...describeModels(endpoint, models), server: { url: endpoint.config.url, models } };
    },
    onFailure: (error) => {
      const problem = problemOf(error) ?? "unreachable";
      if (problem !== "route") return failWith(problem, error.message);
      return { ...warn(error.message, NO_LIST), server: { url: endpoint.config.url, models: [] } };
    },
  });

const NO_LIST = "Load a model, or correct its url. A server that keeps no list needs no change.";

const describeModels = ({ config, serves }: Endpoint, ids: ReadonlyArray<string>): CheckResult => {
  const { api, models, aliases } = config;
  if (ids.length === 0) return warn("It answers, but lists no models.", NO_LIST);
  const summary = `${api} API, ${describeList(ids, "model")}`;
  const unlisted = [...models.filter((id) => !id.includes("*")), ...Object.values(aliases)]
    .find((id) => !ids.includes(id));
  if (unlisted !== undefined) {
    return warn(summary, `It does not list ${quote(unlisted)}. Correct its models or aliases.`);
  }
  // An upstream with no `models` is meant to be only a fallback.
  return models.length === 0 || ids.some(serves) || Object.keys(aliases).length > 0
    ? ok(summary)
    : warn(summary, "None of these matches its models, so no request can name one.");
};
