import { Record } from "effect";
import type { RequestImageLimits } from "../media/media.ts";

/** What one model on one server needs done differently. */
export interface Profile {
  /** The shape that tool call ids must have. */
  readonly callIds: "any" | "nineCharacters" | "kimi";
  /** Whether a user message may directly follow a tool message. */
  readonly userAfterTool: boolean;
  /** Whether tool schemas must do without keywords that a grammar cannot express. */
  readonly relaxSchemas: boolean;
  /** Whether a `tool_choice` that names a function is obeyed. */
  readonly namedChoice: boolean;
  /** Whether the model can call tools while the server holds its answer to a format. */
  readonly formatWithTools: boolean;
  readonly maxTokensField: "max_tokens" | "max_completion_tokens";
  /** The lowest output limit that it takes, which a late round may have less than left. */
  readonly leastOutputTokens: number;
  /** Fields that Sluice sends by default and this server refuses. */
  readonly refuses: ReadonlyArray<string>;
  /** Limits that turned out tighter than the configured ones. */
  readonly images: Partial<RequestImageLimits>;
  /** Digests of single images that it refuses for reasons of its own. */
  readonly refusedImages: ReadonlyArray<string>;
}

const GENERIC: Profile = {
  callIds: "any",
  userAfterTool: true,
  relaxSchemas: false,
  namedChoice: true,
  formatWithTools: false,
  maxTokensField: "max_tokens",
  leastOutputTokens: 1,
  refuses: [],
  images: {},
  refusedImages: [],
};

const PROFILES = {
  generic: {},
  openai: { formatWithTools: true },
  "llama.cpp": { relaxSchemas: true, namedChoice: false },
  mistral: { callIds: "nineCharacters", userAfterTool: false },
  kimi: { callIds: "kimi" },
} satisfies Record<string, Partial<Profile>>;

type ProfileName = keyof typeof PROFILES;

export const PROFILE_NAMES: ReadonlyArray<ProfileName> = Record.keys(PROFILES);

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
}

/** The profile that the config names, or else the one that the model and its server suggest. */
export const startingProfile = (
  configured: ProfileName | undefined,
  { model, host, vendor }: Identity,
): Profile => {
  const matching = (table: typeof BY_MODEL, text: string) =>
    table.flatMap(([pattern, name]) => pattern.test(text) ? [name] : []);
  const names = configured ? [configured] : [
    ...matching(BY_MODEL, model),
    ...matching(BY_HOST, host),
    ...PROFILE_NAMES.filter((name) => name === vendor),
  ];
  return names.reduce<Profile>((profile, name) => ({ ...profile, ...PROFILES[name] }), GENERIC);
};
