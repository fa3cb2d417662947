// The search for a request that a server takes, after it has refused one.
//
// Steps are tried one at a time, so the first request that is taken has lost the least. If no step
// is enough alone, all are tried together, and then taken back one by one to find those needed.
import { Clock, Duration, Effect, Either } from "effect";
import { imageUrls } from "../../../domain/conversation/images.ts";
import { type GatewayError, isOverflow, UpstreamError } from "../../../domain/errors.ts";
import { digest } from "../../../domain/ids.ts";
import type { Adaptation } from "../../../domain/protocols/adaptations.ts";
import type { Route } from "../../../domain/protocols/mod.ts";
import { extendProfile, type Profile } from "../../../domain/protocols/profile.ts";
import type { ModelRequest } from "../../../domain/protocols/protocol.ts";
import { isFinal } from "../../../domain/protocols/refusals/final.ts";
import { mentionsSize } from "../../../domain/protocols/refusals/guess_overflow.ts";
import {
  guessImageLimits,
  isImageRefusal,
  statedImageLimits,
} from "../../../domain/protocols/refusals/images.ts";
import { isModelOutputError } from "../../../domain/protocols/refusals/model_output.ts";
import {
  type AdaptationStep,
  addsToRequest,
  allSteps,
  hintedSteps,
  isRefusedItself,
  soundsDeliberate,
  statedSteps,
} from "../../../domain/protocols/refusals/steps.ts";
import { CONNECTION_FAILED, type Read } from "../transport.ts";
import { findRejectedImages, isTakenWhenShort, nameRejectedTool, type Trial } from "./trials.ts";

/** The most requests, counting the first, but not those that take needless steps back. */
const MAX_ATTEMPTS = 20;

/** A server that is slow to fail is not kept at it. */
const MAX_SEARCH_MILLIS = Duration.toMillis("1 minute");

/** A request that a server has begun to answer. */
export interface Answer {
  readonly body: Read;
  /** The adaptations that changed the request. */
  readonly adaptations: ReadonlySet<Adaptation>;
  /** Aborts the call. */
  readonly discard: Effect.Effect<void>;
}

/** A server's error, and the request that it was for. */
export interface Refusal {
  readonly error: UpstreamError;
  /** What the server says in its own words. Text that it quotes from the request is misspelt. */
  readonly wording: string;
  /** Whether the server has since taken a request that was almost the same. */
  readonly mayBeChance?: boolean;
  readonly request: ModelRequest;
  readonly profile: Profile;
  /** Whether it came in place of an answer's first event, where it may have no status of its own. */
  readonly isInStream: boolean;
}

/** One model call, which can be made with any profile. */
export interface AdaptableCall {
  readonly route: Route;
  readonly attempt: (
    profile: Profile,
  ) => Effect.Effect<Either.Either<Answer, Refusal>, GatewayError>;
  /** The adaptations that a profile would make to a request. */
  readonly adaptationsOf: (request: ModelRequest, profile: Profile) => ReadonlySet<Adaptation>;
  readonly trial: (profile: Profile) => Trial;
}

export interface Recovery {
  readonly answer: Answer;
  /** The steps that are worth remembering. */
  readonly steps: ReadonlyArray<AdaptationStep>;
}

type Steps = ReadonlyArray<AdaptationStep>;

/** Finds a request that the server takes. If there is none, it fails with the `first` error. */
export const recover = Effect.fnUntraced(function* (
  call: AdaptableCall,
  first: Refusal,
): Effect.fn.Return<Recovery, GatewayError> {
  const deadline = (yield* Clock.currentTimeMillis) + MAX_SEARCH_MILLIS;
  const profileWith = (steps: Steps) =>
    steps.reduce((all, { change }) => extendProfile(all, change), first.profile);
  const attempt = (steps: Steps) => call.attempt(profileWith(steps));
  const tried = new Set<string>();

  // The candidates that have mended one cause each, the refusal that is left, and what to try on it.
  let kept: ReadonlyArray<Candidate> = [];
  let refusal = first;
  let plan = yield* planFor(call, first);
  if (yield* provesTooLong(call, first, plan)) return yield* asOverflow(first.error);
  if (plan.length > 0) tried.add(effectOf(call, first.request, first.profile));

  while (tried.size < MAX_ATTEMPTS && (yield* Clock.currentTimeMillis) < deadline) {
    // The last two attempts are saved for the steps together, which end a plan.
    const [next, ...rest] = tried.size < MAX_ATTEMPTS - 2 ? plan : plan.slice(-2);
    if (next === undefined) break;
    plan = rest;
    const candidates = [...kept, next];
    const steps = candidates.flatMap((candidate) => candidate.steps);
    const key = next === UNCHANGED ? "" : effectOf(call, first.request, profileWith(steps));
    if (tried.has(key)) continue;
    tried.add(key);

    const outcome = yield* attempt(steps);
    if (Either.isRight(outcome)) {
      const doubtful = candidates.flatMap((one) => one.isDoubtful ? one.steps : []);
      return yield* dropNeedlessSteps({ answer: outcome.right, steps }, doubtful, attempt, first);
    }

    // Another error may mean that one cause is gone. Images may need the same step again.
    const latest = outcome.left;
    const isAboutImages = next.isSuggested && next.steps.some(changesImages);
    if (isSameError(latest.error, refusal.error) && !isAboutImages) continue;
    const { wording } = latest;
    if (next.isSuggested && next.steps.some((step) => isRefusedItself(step, wording))) continue;
    const following = yield* planFor(call, latest);
    const isUnderstood = following.some(({ isSuggested }) => isSuggested);
    if (!isUnderstood && !isAboutRequest(latest)) return yield* latest.error;
    if (isUnderstood || next.isSuggested) [kept, refusal, plan] = [candidates, latest, following];
  }

  if (!isAboutRequest(first)) return yield* first.error;
  const trial = call.trial(
    extendProfile(refusal.profile, { adaptations: ["plain_schemas", "typed_schemas"] }),
  );
  return yield* Effect.flatMap(nameRejectedTool(first.error, first.request, trial), Effect.fail);
});

/** A refusal that only hints at size, and at nothing else, is put to the test with a short prompt. */
const provesTooLong = (
  { trial }: AdaptableCall,
  { wording, request, profile }: Refusal,
  plan: ReadonlyArray<Candidate>,
): Effect.Effect<boolean> => {
  const isUnexplained = plan.length > 0 && !plan.some(({ isSuggested }) => isSuggested);
  return isUnexplained && mentionsSize(wording)
    ? isTakenWhenShort(request, trial(profile))
    : Effect.succeed(false);
};

const asOverflow = ({ status, code, message }: UpstreamError) =>
  new UpstreamError({ status, code, message, overflow: { isGuess: true } });

/** Two profiles with the same effect make the same request, which need not be sent twice. */
const effectOf = (call: AdaptableCall, request: ModelRequest, profile: Profile): string => {
  const names = call.adaptationsOf(request, profile);
  const values = [
    names.has("nearest_effort") && profile.efforts,
    names.has("maximum_output_tokens") && profile.mostOutputTokens,
    profile.leastOutputTokens,
    profile.images,
    profile.refusedImages,
  ];
  return JSON.stringify([[...names].sort(), values]);
};

const changesImages = ({ change }: AdaptationStep) =>
  (change.images ?? change.refusedImages) !== undefined;

/** Request ids, times and positions differ between two errors with one cause. */
export const isSameError = (a: UpstreamError, b: UpstreamError): boolean => {
  const words = ({ message }: UpstreamError) =>
    message.split(/[^\w-]+/).filter((word) => !/\d/.test(word)).join(" ");
  return a.status === b.status && words(a) === words(b);
};

/** Takes back each `doubtful` step that the server answers without, the most costly first. */
const dropNeedlessSteps = Effect.fnUntraced(function* (
  found: Recovery,
  doubtful: Steps,
  attempt: (steps: Steps) => ReturnType<AdaptableCall["attempt"]>,
  first: Refusal,
): Effect.fn.Return<Recovery, GatewayError> {
  // An answer cannot be thrown away if it may have set one of the server's own tools going.
  if (doubtful.length > 0 && first.request.hostedTools.length > 0) return { ...found, steps: [] };
  let { answer, steps } = found;
  let isOpen = true;
  for (const step of doubtful.toReversed()) {
    const fewer = steps.filter((other) => other !== step);
    if (answer.adaptations.has(step.name)) {
      // A server with one slot would make the next request wait for this one.
      yield* answer.discard;
      const outcome = yield* attempt(fewer);
      isOpen = Either.isRight(outcome);
      if (Either.isLeft(outcome)) continue;
      answer = outcome.right;
    }
    steps = fewer;
  }
  if (!isOpen) answer = yield* Either.mapLeft(yield* attempt(steps), () => first.error);
  // A step has no effect beside a more thorough one.
  return { answer, steps: steps.filter(({ name }) => answer.adaptations.has(name)) };
});

/** One request to try, by the steps that it adds to those that are kept. */
interface Candidate {
  readonly steps: Steps;
  /** Whether the refusal's words point to it. */
  readonly isSuggested?: boolean;
  /** Whether an answer to it would leave it open which steps were needed, if any. */
  readonly isDoubtful?: boolean;
}

const UNCHANGED: Candidate = { steps: [] };

/** llama.cpp gives a template's complaint as a 500, and OpenRouter its lack of a provider as a 404. */
const REFUSING_STATUSES = [400, 404, 413, 415, 422, 500, 501, 502];

export const isRefusal = ({ status, code }: UpstreamError): boolean =>
  REFUSING_STATUSES.includes(status) && code !== CONNECTION_FAILED;

/** Whether a change to the request may help, even if the server's words suggest none. */
const isAboutRequest = ({ error, wording, isInStream }: Refusal): boolean =>
  ([400, 422, 500, 501].includes(error.status) || (error.status === 502 && isInStream)) &&
  !isOverflow(error) && !isModelOutputError(error, wording) && !isFinal(error, wording);

/** What to try after a refusal, in order. */
const planFor = Effect.fnUntraced(function* (
  call: AdaptableCall,
  refusal: Refusal,
): Effect.fn.Return<ReadonlyArray<Candidate>> {
  const { error, wording, request, profile } = refusal;
  if (!isRefusal(error) || isModelOutputError(error, wording)) return [];
  const effect = effectOf(call, request, profile);
  const changesRequest = ({ change }: AdaptationStep) =>
    effectOf(call, request, extendProfile(profile, change)) !== effect;
  const suggested = (steps: Steps): ReadonlyArray<Candidate> =>
    steps.filter(changesRequest).map((step) => ({ steps: [step], isSuggested: true }));

  const stated = suggested([
    ...statedSteps(wording, request),
    ...statedForImages(call, refusal),
  ]);
  if (isFinal(error, wording)) return stated;
  const forImages = stated.length > 0 ? [] : yield* guessForImages(call, refusal);
  if (!isAboutRequest(refusal)) {
    const hinted = error.status === 404 ? suggested(hintedSteps(wording, request)) : [];
    return [...stated, ...forImages, ...hinted];
  }

  // A fault of the server's own may pass by itself, even just as a step is tried.
  const mayBeChance = refusal.mayBeChance ?? error.status >= 500;
  const all = allSteps(request);
  const together = [all.filter((step) => !addsToRequest(step)), all];
  return [
    ...stated,
    ...mayBeChance && !soundsDeliberate(wording) ? [UNCHANGED] : [],
    ...forImages,
    ...suggested(hintedSteps(wording, request)),
    ...all.map((step) => ({ steps: [step], isDoubtful: mayBeChance })),
    ...together.map((steps) => ({ steps, isDoubtful: true })),
  ];
});

const sentImages = ({ route }: AdaptableCall, { request, profile }: Refusal) => ({
  urls: imageUrls(request.context),
  limits: { ...route.images, ...profile.images },
});

const statedForImages = (call: AdaptableCall, refusal: Refusal): Steps => {
  const images = statedImageLimits(refusal.wording, sentImages(call, refusal));
  return images
    ? [{ name: "limit_images", change: { images }, holdsFor: "tenant", isStated: true }]
    : [];
};

const guessForImages = Effect.fnUntraced(function* (
  call: AdaptableCall,
  refusal: Refusal,
): Effect.fn.Return<ReadonlyArray<Candidate>> {
  const { error, wording, request, profile } = refusal;
  const sent = sentImages(call, refusal);
  if (!isImageRefusal(error, wording, sent.urls)) return [];
  const limit = (images: Profile["images"]): Candidate => ({
    steps: [{ name: "limit_images", change: { images }, holdsFor: "tenant" }],
    isSuggested: true,
  });
  const guessed = guessImageLimits(error, wording, sent);
  if (guessed) return [limit(guessed)];

  const rejected = yield* findRejectedImages(request, call.route.model, call.trial(profile));
  if (!rejected?.every(({ url }) => url.startsWith("data:"))) return [];
  if (rejected.length > 0) {
    const change = { refusedImages: rejected.map(({ url }) => digest(url)) };
    return [{ steps: [{ name: "omit_refused_images", change }], isSuggested: true }];
  }
  // The server takes each image alone, so there are too many, unless it failed by chance.
  const maxCount = sent.urls.length >> 1;
  return maxCount > 0 ? [UNCHANGED, limit({ maxCount })] : [UNCHANGED];
});
