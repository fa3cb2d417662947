import { text } from "node:stream/consumers";
import { Array, Effect } from "effect";
import { DEFAULT_TENANT } from "../../domain/caller.ts";
import { isOpenTo, settingsFor } from "../../domain/config/tenants.ts";
import { ConfigError, type GatewayError, toHttpError } from "../../domain/errors.ts";
import { stringifyJson } from "../../domain/json.ts";
import type { ResponseEvent } from "../../domain/responses/events.ts";
import type { Typed } from "../../domain/responses/fields.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import { abbreviate, quote } from "../../domain/text.ts";
import { Gateway } from "../../pipeline/gateway/mod.ts";
import { ImageBudget } from "../../services/media/images/image_budget.ts";
import { asTenant, Upstream } from "../../services/upstream/upstream.ts";
import { ExitCode } from "../exit_code.ts";
import type { RunFlags } from "../flags.ts";
import { flagNameOf } from "../help.ts";
import { redirectLogs } from "../logging.ts";
import { escapeInvisible, sanitizeIndented } from "../sanitize.ts";
import { type Screen, withScreen } from "../screen.ts";
import {
  checkTenantFlag,
  type CommandEffect,
  requireUpstream,
  type Startup,
  withStartup,
} from "../startup.ts";
import { approvalRequestsOf, approverFor, respondWithApprovals, toolNameOf } from "./approval.ts";
import { printAnswer, showProgress, summaryOf } from "./output.ts";

/** Hidden, since the command reports failures and tool calls itself. A stack trace does not match. */
const HIDDEN_LOGS = /^(Response \S+ failed: .*|Tool call)$/;

const withAdvice = (reason: string) =>
  `${reason}\nsluice check tries each server, lists the models, and says what to mend.`;

/** `sluice run`: one prompt, answered through a gateway in this process. */
export const run = (flags: RunFlags, words: ReadonlyArray<string>): CommandEffect<ExitCode> =>
  Effect.gen(function* () {
    const prompt = yield* readPrompt(words);
    const command = (screen: Screen) => withStartup(flags, answerOn(screen, prompt, flags));
    return yield* withScreen(command, HIDDEN_LOGS);
  });

const answerOn = (screen: Screen, prompt: string, flags: RunFlags) => (startup: Startup) => {
  const answered = answer(prompt, flags, startup, screen).pipe(
    Effect.catchAll((error) =>
      error._tag === "ConfigError" ? Effect.fail(error) : reportError(error, flags, screen)
    ),
    Effect.provide(Gateway.layer(startup.config, { services: ImageBudget.layerExclusive })),
  );
  return requireUpstream(startup).pipe(
    Effect.zipRight(checkTenant(tenantOf(flags), startup)),
    Effect.zipRight(answered),
  );
};

const tenantOf = ({ tenant = DEFAULT_TENANT }: RunFlags) => tenant;

const checkTenant = (tenant: string, { settings }: Startup): Effect.Effect<void, ConfigError> => {
  const problem = checkTenantFlag(tenant, settings);
  if (problem !== undefined) return usageError(problem);
  return Object.values(settings.upstreams).some((upstream) => isOpenTo(tenant, upstream))
    ? Effect.void
    : usageError(`No upstream is open to the tenant ${quote(tenant)}. Name another with --tenant.`);
};

const answer = Effect.fnUntraced(
  function* (input: string, flags: RunFlags, startup: Startup, screen: Screen) {
    const listeners = [
      ...flags.json ? [] : [printAnswer(screen)],
      ...screen.isLive ? [showProgress(screen)] : [],
    ];
    const onEvent = (event: ResponseEvent) => listeners.forEach((listener) => listener(event));
    screen.status("Waiting for the model");
    const tenant = tenantOf(flags);
    const model = flags.model ?? (yield* onlyModel(startup, tenant));
    const request = { model, input, tools: toolsOf(startup, tenant) };
    const approver = approverFor(flags.yes, screen);
    const responses = yield* respondWithApprovals(request, { tenant }, onEvent, approver);
    screen.status(undefined);

    const last = Array.lastNonEmpty(responses);
    if (flags.json) printJson(last, screen);
    const [code, reason] = exitCodeOf(last);
    if (reason !== undefined) screen.note(`sluice: ${sanitizeIndented(reason)}`);
    else if (screen.isLive) screen.note(summaryOf(last.model, responses));
    return code;
  },
);

const exitCodeOf = (response: ResponseObject): readonly [ExitCode, reason?: string] => {
  if (response.error) return [ExitCode.failed, withAdvice(response.error.message)];
  const cut = response.incomplete_details;
  if (cut) return [ExitCode.unfinished, `The response was cut short (${cut.reason}).`];
  const waiting = approvalRequestsOf(response).map(toolNameOf);
  return waiting.length === 0 ? [ExitCode.ok] : [
    ExitCode.unfinished,
    `Approval is needed for ${waiting.join(", ")}, and there is no terminal to ask at. ` +
    "--yes approves every call.",
  ];
};

/** Reports a request that failed before there was a response. */
const reportError = (error: GatewayError, { json }: RunFlags, screen: Screen) =>
  Effect.sync(() => {
    screen.status(undefined);
    if (json) printJson({ error: toHttpError(error).error }, screen);
    screen.note(`sluice: ${sanitizeIndented(withAdvice(error.message))}`);
    return ExitCode.failed;
  });

const printJson = (value: unknown, screen: Screen) =>
  screen.print(`${escapeInvisible(stringifyJson(value))}\n`);

const usageError = (message: string) => new ConfigError({ message });

/** Reads the arguments or standard input, never both, since a script's input may never end. */
const readPrompt = Effect.fnUntraced(function* (words: ReadonlyArray<string>) {
  // The argument parser takes a flag that it cannot use for a word.
  const flag = words.map(flagNameOf).find(Boolean);
  if (flag !== undefined) {
    return yield* usageError(
      `${quote(flag)} lacks its value or is repeated. See sluice run --help.`,
    );
  }
  const given = words.join(" ");
  const isPiped = given === "-" || (words.length === 0 && !process.stdin.isTTY);
  const prompt = isPiped ? yield* Effect.promise(() => text(process.stdin)) : given;
  if (prompt.trim() !== "") return prompt;
  return yield* usageError('There is no prompt. Give one, as in: sluice run "Say hello"');
});

/** The model to use when none is named. It never picks among several, whose prices may differ. */
const onlyModel = Effect.fnUntraced(function* ({ settings }: Startup, tenant: string) {
  const models = asTenant(tenant)((yield* Upstream).models);
  const upstreams = Object.values(settings.upstreams).filter((one) => isOpenTo(tenant, one));
  // With one upstream, its failure is the command's error, so logging it would show it twice.
  const isOnlyUpstream = upstreams.length === 1;
  const listed = yield* isOnlyUpstream ? redirectLogs(() => undefined)(models) : models;
  const ids = listed.map(({ id }) => id);
  const aliases = upstreams.flatMap(({ aliases }) => Object.keys(aliases));
  const own = ids.filter((id) => !aliases.includes(id));
  const [only, ...others] = own.length > 0 ? own : ids;
  if (only !== undefined && others.length === 0) return only;
  const choice = ids.length === 0
    ? "none is listed"
    : `there are ${abbreviate(ids.join(", "), 500)}`;
  return yield* usageError(`Name a model with --model: ${choice}.`);
});

/**
 * A tool for each configured server. If a server's config does not set approval, as in an editor's
 * file, Sluice does what the editor would: it asks before any call that may write.
 */
const toolsOf = ({ config, settings }: Startup, tenant: string): ReadonlyArray<Typed> =>
  Object.entries(settingsFor(tenant)(settings).mcpServers).map(([label, { attach }]) => ({
    type: "mcp",
    server_label: label,
    require_approval: attach || config.mcpServers?.[label]?.requireApproval != null
      ? "never"
      : { never: { read_only: true } },
  }));
