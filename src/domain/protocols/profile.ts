import { Array, Record } from "effect";
import type { RequestImageLimits } from "../media/media.ts";
import type { Adaptation } from "./adaptations.ts";

/** What one model on one server needs done differently. */
export interface Profile {
  /** Each applies to the requests that it would change. */
  readonly adaptations: ReadonlyArray<Adaptation>;
  /** The reasoning effort to send in place of one that it refuses, or `null` to send none. */
  readonly efforts: Readonly<Record<string, string | null>>;
  /** Whether the model can call tools while the server holds its answer to a format. */
  readonly formatWithTools: boolean;
  /** Whether it knows every tool and item of the Responses API, such as `shell`. */
  readonly nativeTools: boolean;
  /** Whether it reads the files in a request itself. */
  readonly takesFiles: boolean;
  /** The lowest output limit that it takes, which a late round may have less than left. */
  readonly leastOutputTokens: number;
  /** The highest output limit that it takes. Clients often ask for more than a model can write. */
  readonly mostOutputTokens: number;
  /** Limits that turned out tighter than the configured ones. */
  readonly images: Partial<RequestImageLimits>;
  /** Digests of single images that it refuses for reasons of its own. */
  readonly refusedImages: ReadonlyArray<string>;
}

const GENERIC: Profile = {
  adaptations: [],
  efforts: {},
  formatWithTools: false,
  nativeTools: false,
  takesFiles: false,
  leastOutputTokens: 1,
  mostOutputTokens: Infinity,
  images: {},
  refusedImages: [],
};

/** Adds to what a profile does. A limit on images or output can only become tighter. */
export const extendProfile = (profile: Profile, change: Partial<Profile>): Profile => ({
  ...profile,
  ...change,
  adaptations: Array.union(profile.adaptations, change.adaptations ?? []),
  efforts: { ...profile.efforts, ...change.efforts },
  mostOutputTokens: Math.min(profile.mostOutputTokens, change.mostOutputTokens ?? Infinity),
  images: tighter(profile.images, change.images ?? {}),
  refusedImages: [...profile.refusedImages, ...change.refusedImages ?? []],
});

const tighter = (a: Profile["images"], b: Profile["images"]): Profile["images"] =>
  // Of two entries for one limit, the lower comes later and so is kept.
  Object.fromEntries(
    [...Object.entries(a), ...Object.entries(b)].sort(([, x], [, y]) => Number(y) - Number(x)),
  );

const PROFILES = {
  generic: {},
  openai: { formatWithTools: true, nativeTools: true, takesFiles: true },
  // These two servers ignore a `tool_choice` that names a tool.
  "llama.cpp": { adaptations: ["grammar_schemas", "named_choice_as_required"] },
  ollama: { adaptations: ["basic_schemas", "named_choice_as_required"] },
  mistral: { adaptations: ["nine_character_call_ids", "assistant_after_tool"] },
  kimi: { adaptations: ["kimi_call_ids"] },
} satisfies Record<string, Partial<Profile>>;

type ProfileName = keyof typeof PROFILES;

export const PROFILE_NAMES: ReadonlyArray<ProfileName> = Record.keys(PROFILES);

/** What a profile adds on the Responses API. Ollama ignores these things there without a word. */
const FOR_RESPONSES: Partial<Record<ProfileName, Partial<Profile>>> = {
  ollama: { adaptations: ["json_object_as_schema", "separate_text_parts"] },
};

/** What a profile adds for the releases of its server before the one that is named. */
const BEFORE_VERSION: Partial<Record<ProfileName, readonly [string, Partial<Profile>]>> = {
  // Until it could search the web, it showed the model a built-in tool as one with no name.
  ollama: ["0.32.10", { adaptations: ["omit_hosted_tools"] }],
};

const forVersion = (name: ProfileName, version?: string): Partial<Profile> => {
  const [first = "", change = {}] = BEFORE_VERSION[name] ?? [];
  return version && version.localeCompare(first, "en", { numeric: true }) < 0 ? change : {};
};

const BY_MODEL: ReadonlyArray<readonly [RegExp, ProfileName]> = [
  [/(mis|mix|dev|code|magis|minis|pix)s?tral/i, "mistral"],
  [/kimi/i, "kimi"],
];

/** By the host of a server's URL. These are OpenAI's own, and Azure OpenAI's. */
const BY_HOST: ReadonlyArray<readonly [RegExp, ProfileName]> = [
  [/(^|\.)api\.openai\.com$|\.openai\.azure\.(com|us|cn)$/, "openai"],
];

/** What is known of a model before it is called. */
interface Identity {
  readonly model: string;
  readonly host: string;
  /** The kind of server, which may be the name of a profile. */
  readonly vendor?: string;
  readonly version?: string;
  readonly api?: string;
}

/** The profile that the config names, or else the one that the model and its server suggest. */
export const startingProfile = (
  configured: ProfileName | undefined,
  { model, host, vendor, version, api }: Identity,
): Profile => {
  const matching = (table: typeof BY_MODEL, text: string) =>
    table.flatMap(([pattern, name]) => pattern.test(text) ? [name] : []);
  const names = configured ? [configured] : [
    ...matching(BY_MODEL, model),
    ...matching(BY_HOST, host),
    ...PROFILE_NAMES.filter((name) => name === vendor),
  ];
  const changesOf = (name: ProfileName) => [
    PROFILES[name],
    (api === "responses" && FOR_RESPONSES[name]) || {},
    forVersion(name, version),
  ];
  return names.flatMap(changesOf).reduce<Profile>(extendProfile, GENERIC);
};

/** A profile, and who is to be told when it changes a request. */
export interface Adapter {
  readonly profile: Profile;
  readonly onAdapted?: (name: Adaptation) => void;
}

/** Whether to make an adaptation. Ask only where it would change the request, as it is reported. */
export const adapts = ({ profile, onAdapted }: Adapter, name: Adaptation): boolean => {
  if (!profile.adaptations.includes(name)) return false;
  onAdapted?.(name);
  return true;
};
