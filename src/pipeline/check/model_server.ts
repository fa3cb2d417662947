// Checks one model server, and looks for the url or the api that would mend a missing route.
import { Effect } from "effect";
import type { UpstreamConfig } from "../../domain/config/schema.ts";
import { type GatewayError, toHttpError } from "../../domain/errors.ts";
import { brokenUpstream } from "../../domain/protocols/errors.ts";
import { APIS, PROTOCOLS } from "../../domain/protocols/mod.ts";
import { counted, quote } from "../../domain/text.ts";
import { fetchModels } from "../../services/upstream/catalog.ts";
import {
  apiUrl,
  type Endpoint,
  isVersioned,
  makeEndpoint,
} from "../../services/upstream/endpoint.ts";
import { CONNECTION_FAILED, readText, type Transport } from "../../services/upstream/transport.ts";
import { type CheckResult, describeList, fail, ok, warn } from "./result.ts";
import { isPattern } from "./routes.ts";

const TIMEOUT = "10 seconds";

type Problem = "unreachable" | "unready" | "key" | "route";

interface Failure {
  /** Absent if the server only refused the request as invalid. */
  readonly problem: Problem | undefined;
  readonly message: string;
}

export interface ServerResult extends CheckResult {
  /** Whether it gave no answer at all, as opposed to a refusal. */
  readonly isDown?: boolean;
}

/** Tries a model server's route and its list of models, without running a model. */
export const checkModelServer = (
  name: string,
  config: UpstreamConfig,
  transport: Transport,
): Effect.Effect<ServerResult> =>
  Effect.gen(function* () {
    const endpointWith = (changes: Partial<UpstreamConfig>) =>
      makeEndpoint(name, { ...config, ...changes }, transport);
    const endpoint = endpointWith({});
    const failure = yield* probe(endpoint);
    if (failure?.problem === undefined) return yield* checkList(endpoint);
    if (failure.problem !== "route") return failWith(failure.problem, failure.message);

    for (const { changes, advice, tenantAdvice } of alternativesTo(config)) {
      const problem = (yield* probe(endpointWith(changes)))?.problem;
      if (problem !== undefined && problem !== "key") continue;
      const forTenant = { message: SUMMARIES.route, advice: tenantAdvice };
      return { ...fail(failure.message, advice), forTenant };
    }
    return failWith("route", failure.message);
  });

const SUMMARIES: Readonly<Record<Problem, string>> = {
  unreachable: "It does not answer.",
  unready: "It is not ready.",
  key: "It refuses Sluice's key.",
  route: "It has no such API at its url.",
};

const ADVICE: Readonly<Record<Problem, string>> = {
  unreachable: "Start the model server and see its log, or correct its url.",
  unready: "If it is loading its model, wait and check again. Otherwise see its log.",
  key: "Set its apiKey, or SLUICE_UPSTREAM_API_KEY, to a key that the server accepts.",
  route: "Set its url to the base of an OpenAI-compatible API, which often ends in /v1.",
};

const failWith = (problem: Problem, message: string): ServerResult => ({
  ...fail(message, ADVICE[problem]),
  forTenant: { message: SUMMARIES[problem] },
  isDown: problem === "unreachable" || problem === "unready",
});

/** Sends an empty request. If the server refuses it as invalid, the route and the key are right. */
const probe = ({ name, config, send }: Endpoint) =>
  send(PROTOCOLS[config.api].path, {}).pipe(
    Effect.flatMap((body) => readText(body, 1)),
    Effect.scoped,
    Effect.timeoutFail({
      duration: TIMEOUT,
      onTimeout: () =>
        brokenUpstream(`Upstream ${quote(name)} did not answer in ${TIMEOUT}.`, CONNECTION_FAILED),
    }),
    Effect.match({
      // A site may answer every path with its page.
      onSuccess: (start): Failure | undefined =>
        start.trimStart().startsWith("<")
          ? { problem: "route", message: `Upstream ${quote(name)} answered with a web page.` }
          : undefined,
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
      tenantAdvice: undefined,
    })),
    ...isVersioned(apiUrl(url, "")) ? [] : [{
      changes: { url: versioned.href },
      advice: `It answers under ${versioned.pathname}. Add /v1 to its url.`,
      tenantAdvice: "Add /v1 to its url.",
    }],
  ];
};

/** Asks only for the list of models. */
export const checkList = (endpoint: Endpoint): Effect.Effect<ServerResult> =>
  Effect.match(fetchModels(endpoint), {
    onSuccess: (models) => {
      const server = { url: endpoint.config.url, models };
      // The list may hold models that no request can name.
      const forTenant = { message: `It lists ${counted(models.length, "model")}.` };
      return { ...describeModels(endpoint, models.map(({ id }) => id)), server, forTenant };
    },
    onFailure: (error) => {
      const problem = problemOf(error) ?? "unreachable";
      if (problem !== "route") return failWith(problem, error.message);
      return {
        ...warn(error.message, NO_LIST),
        server: { url: endpoint.config.url, models: [] },
        forTenant: { message: "It answers, but has no list of models." },
      };
    },
  });

const NO_LIST = "Load a model, or correct its url. A server that keeps no list needs no change.";

const describeModels = ({ config, serves }: Endpoint, ids: ReadonlyArray<string>): CheckResult => {
  const { api, models, aliases } = config;
  if (ids.length === 0) return warn("It answers, but lists no models.", NO_LIST);
  const summary = `${api} API, ${describeList(ids, "model")}`;
  const unlisted = [...models.filter((id) => !isPattern(id)), ...Object.values(aliases)]
    .find((id) => !ids.includes(id));
  if (unlisted !== undefined) {
    return warn(summary, `It does not list ${quote(unlisted)}. Correct its models or aliases.`);
  }
  // An upstream with no `models` is meant to be only a fallback.
  return models.length === 0 || ids.some(serves) || Object.keys(aliases).length > 0
    ? ok(summary)
    : warn(summary, "None of these matches its models, so no request can name one.");
};
