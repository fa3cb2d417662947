import type { FileSystem } from "@effect/platform";
import { Array, Effect } from "effect";
import { type ConfigError, type GatewayError, toHttpError } from "../../domain/errors.ts";
import type { ResponseEvent } from "../../domain/responses/events.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import { Gateway } from "../../pipeline/gateway/mod.ts";
import { ImageBudget } from "../../services/media/images/image_budget.ts";
import type { RunFlags } from "../commands.ts";
import { ExitCode } from "../exit_code.ts";
import { escaped, indented } from "../sanitize.ts";
import { type Screen, withScreen } from "../screen.ts";
import { lacksUpstream, NO_UPSTREAM, type SetUp, withSetUp } from "../startup.ts";
import { printAnswer } from "./answer.ts";
import { approverFor, nameOf } from "./approval.ts";
import { approvalRequestsOf, converse } from "./converse.ts";
import { showProgress, summaryOf } from "./output.ts";
import { onlyModel, readPrompt, toolsOf } from "./request.ts";

/** The command reports a failure itself. An entry with a stack has more lines, and is shown. */
const FAILURE_LOG = /^Response \S+ failed: .*$/;

const withAdvice = (why: string) =>
  `${why}\nsluice check tries each server, lists the models, and says what to mend.`;

/** `sluice run`: one prompt, answered through a gateway in this process. */
export const run = (
  flags: RunFlags,
  words: ReadonlyArray<string>,
): Effect.Effect<ExitCode, ConfigError, FileSystem.FileSystem> =>
  Effect.gen(function* () {
    const prompt = yield* readPrompt(words);
    return yield* withScreen(
      (screen) => withSetUp(flags, answerOn(screen, prompt, flags)),
      FAILURE_LOG,
    );
  });

const answerOn = (screen: Screen, prompt: string, flags: RunFlags) => (setUp: SetUp) => {
  if (lacksUpstream(setUp)) return Effect.fail(NO_UPSTREAM);
  return answer(prompt, flags, setUp, screen).pipe(
    Effect.catchAll((error) =>
      error._tag === "ConfigError" ? Effect.fail(error) : refused(error, flags, screen)
    ),
    Effect.provide(Gateway.layer(setUp.config, { services: ImageBudget.layerExclusive })),
  );
};

const answer = Effect.fnUntraced(
  function* (input: string, flags: RunFlags, setUp: SetUp, screen: Screen) {
    const watchers = [
      ...flags.json ? [] : [printAnswer(screen)],
      ...screen.isLive ? [showProgress(screen)] : [],
    ];
    const watch = (event: ResponseEvent) => watchers.forEach((watcher) => watcher(event));
    screen.status("Waiting for the model");
    const model = flags.model ?? (yield* onlyModel(setUp.settings));
    const request = { model, input, tools: toolsOf(setUp) };
    const responses = yield* converse(request, watch, approverFor(flags.yes, screen));
    screen.status(undefined);

    const last = Array.lastNonEmpty(responses);
    if (flags.json) printJson(last, screen);
    const [code, why] = verdictOn(last);
    if (why !== undefined) screen.note(`sluice: ${indented(why)}`);
    else if (screen.isLive) screen.note(summaryOf(model, responses));
    return code;
  },
);

const verdictOn = (response: ResponseObject): readonly [ExitCode, why?: string] => {
  if (response.error) return [ExitCode.failed, withAdvice(response.error.message)];
  if (response.incomplete_details) {
    return [
      ExitCode.unfinished,
      `The response was cut short (${response.incomplete_details.reason}).`,
    ];
  }
  const waiting = approvalRequestsOf(response).map(nameOf);
  return waiting.length === 0 ? [ExitCode.ok] : [
    ExitCode.unfinished,
    `Approval is needed for ${waiting.join(", ")}, and there is no terminal to ask at. ` +
    "--yes approves every call.",
  ];
};

/** The request failed before there was a response. */
const refused = (error: GatewayError, { json }: RunFlags, screen: Screen) =>
  Effect.sync(() => {
    screen.status(undefined);
    if (json) printJson({ error: toHttpError(error).error }, screen);
    screen.note(`sluice: ${indented(withAdvice(error.message))}`);
    return ExitCode.failed;
  });

const printJson = (value: unknown, screen: Screen) =>
  screen.print(`${escaped(JSON.stringify(value))}\n`);
