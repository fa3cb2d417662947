import type { Call } from "../conversation/context.ts";
import { digest } from "../ids.ts";
import type { Profile } from "./profile.ts";

interface IdFormat {
  readonly accepts: RegExp;
  /** `position` counts the conversation's calls from 0. */
  readonly derive: (call: Call, position: number) => string;
}

const hash = ({ callId }: Call, position: number) => digest(`${position}:${callId}`);

const FORMATS: Readonly<Record<Profile["callIds"], IdFormat>> = {
  any: { accepts: /./, derive: (call, position) => `call_${hash(call, position).slice(0, 24)}` },
  nineCharacters: {
    accepts: /^[a-zA-Z0-9]{9}$/,
    derive: (call, position) => hash(call, position).slice(0, 9),
  },
  kimi: {
    accepts: /^functions\..+:\d+$/,
    derive: ({ name }, position) => `functions.${name}:${position}`,
  },
};

/**
 * Gives the id under which each call of a conversation goes upstream, when asked in order. A
 * server gets its own ids back. A foreign or repeated one is replaced, the same way every time.
 */
export const callIdMapper = (profile: Profile): (call: Call) => string => {
  const { accepts, derive } = FORMATS[profile.callIds];
  const used = new Set<string>();
  return (call) => {
    let id = accepts.test(call.callId) ? call.callId : derive(call, used.size);
    for (let position = used.size; used.has(id); position++) id = derive(call, position);
    used.add(id);
    return id;
  };
};
