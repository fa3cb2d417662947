import { Clock, Deferred, Effect, type Scope } from "effect";
import { type Caller, clientProfileOf, DEFAULT_TENANT } from "../../domain/caller.ts";
import type { GatewayError, RequestError } from "../../domain/errors.ts";
import { lowerCaseNames } from "../../domain/headers.ts";
import { idsOfThread, newThread } from "../../domain/ids.ts";
import { textBudget } from "../../domain/views/text_budget.ts";
import { Config } from "../../services/config.ts";
import type { ImageBudget } from "../../services/images/image_budget.ts";
import { Sealer } from "../../services/sealer.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import { fitImages } from "../compact/fit_images.ts";
import type { Job } from "../job.ts";
import { routedBuiltins } from "./builtins.ts";
import { checkRequest } from "./check_request.ts";
import { itemsOf, listedServers, readInput, threadOf } from "./input.ts";
import { declareTools } from "./tools.ts";

/** Checks a request, and works out all that its response will need. */
export const prepare = (
  body: unknown,
  halt: Job["halt"],
  caller: Caller = {},
): Effect.Effect<Job, RequestError, Config | Upstream | ImageBudget | Sealer | Scope.Scope> =>
  Effect.gen(function* () {
    const settings = yield* Config;
    const sealer = yield* Sealer;
    const request = yield* checkRequest(body, settings.limits);
    const route = yield* Effect.flatMap(Upstream, (upstream) => upstream.route(request.model));

    const tenant = caller.tenant ?? DEFAULT_TENANT;
    const headers = lowerCaseNames(caller.headers ?? {});
    const client = clientProfileOf(headers);
    const thread = threadOf(request) ?? newThread();
    const tools = yield* declareTools(request, itemsOf(request), route.api, {
      settings,
      tenant,
      headers,
      conversation: request.prompt_cache_key ?? thread,
      attach: !client.isCompaction(headers),
    });
    if (tools.ignored.length > 0) {
      yield* Effect.logInfo(`Left out tools that nothing here runs: ${tools.ignored.join(", ")}.`);
    }
    const budget = textBudget(settings.limits.resultText, route.contextWindow);
    const replayedTexts = new Map<string, string>();
    const input = yield* readInput(request, {
      api: route.api,
      tools,
      builtins: routedBuiltins(settings).map(({ builtin }) => builtin),
      clientNames: new Set(tools.functions.map(({ name }) => name)),
      textBudget: budget,
      replayedTexts,
      unseal: (blob) => sealer.open(tenant, blob),
    });

    const newId = idsOfThread(thread);
    return {
      id: newId("resp"),
      createdAt: yield* Clock.currentTimeMillis,
      request,
      tenant,
      baseUrl: (settings.publicUrl ?? caller.baseUrl ?? "").replace(/\/+$/, ""),
      client,
      limits: settings.limits,
      route,
      tools,
      context: yield* fitImages(input, route.images),
      textBudget: budget,
      replayedTexts,
      listed: listedServers(request),
      newId,
      halt,
      failure: yield* Deferred.make<never, GatewayError>(),
      scope: yield* Effect.scope,
    };
  });
