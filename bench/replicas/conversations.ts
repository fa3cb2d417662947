// The benchmark's conversations, and a client for each API that holds one.
import { createHash } from "node:crypto";
import { concurrently } from "../speed/measure.ts";

export const CONVERSATIONS = 200;
export const TURNS = 5;

export interface Position {
  readonly conversation: number;
  readonly turn: number;
}

export const tokensIn = (text: string): number => Math.ceil(text.length / 4);

/** A whole number below `limit`, which is the same in every run. */
const pick = (seed: string, limit: number) =>
  createHash("sha1").update(seed).digest().readUInt32BE() % limit;

const WORDS = "river gate stone water north field light order paper table".split(" ");

/** Text of `min` to `max` tokens. */
const prose = (seed: string, min: number, max: number) => {
  const length = Math.round((min + pick(seed, max - min + 1)) * 4 / 6);
  return Array.from({ length }, (_, i) => WORDS[pick(`${seed} ${i}`, WORDS.length)]).join(" ");
};

const SYSTEM = prose("system", 1000, 1000);

const questionAt = ({ conversation, turn }: Position) =>
  `[${conversation}.${turn}] ${prose(`question ${conversation} ${turn}`, 50, 650)}`;

export const replyTo = ({ conversation, turn }: Position): string =>
  prose(`reply ${conversation} ${turn}`, 30, 270);

/** Where a prompt stands. It throws unless the prompt has every earlier turn. */
export function positionIn(prompt: string): Position {
  const marks = [...prompt.matchAll(/\[(\d+)\.(\d+)\]/g)];
  const [, conversation, turn] = (marks.at(-1) ?? []).map(Number);
  if (conversation === undefined || turn !== marks.length - 1) {
    throw new Error(`A prompt lacks some of its history: ${marks.map(([mark]) => mark).join("")}`);
  }
  return { conversation, turn };
}

type Post = (path: string, body: object) => Promise<Answer>;

/** The fields that the clients read, of all three APIs. */
interface Answer {
  readonly id: string;
  readonly output: ReadonlyArray<object>;
  readonly choices: ReadonlyArray<{ readonly message: object }>;
  readonly content: ReadonlyArray<object>;
}

/** Takes one conversation's next turn. */
export type Client = (post: Post, question: string) => Promise<Answer>;

/** A client that sends the whole history each time. */
const replaying = (
  path: string,
  bodyOf: (history: ReadonlyArray<object>) => object,
  itemsOf: (answer: Answer) => ReadonlyArray<object>,
) =>
(): Client => {
  const history: Array<object> = [];
  return async (post, content) => {
    history.push({ role: "user", content });
    const answer = await post(path, bodyOf(history));
    history.push(...itemsOf(answer));
    return answer;
  };
};

export const CLIENTS: Readonly<Record<"stateless" | "stored" | "chat" | "messages", () => Client>> =
  {
    stateless: replaying(
      "responses",
      (input) => ({ instructions: SYSTEM, input, store: false }),
      ({ output }) => output,
    ),
    stored: () => {
      let previous_response_id: string | undefined;
      return async (post, input) => {
        const answer = await post("responses", {
          instructions: SYSTEM,
          input,
          previous_response_id,
        });
        previous_response_id = answer.id;
        return answer;
      };
    },
    chat: replaying(
      "chat/completions",
      (history) => ({ messages: [{ role: "system", content: SYSTEM }, ...history] }),
      ({ choices }) => choices.map(({ message }) => message),
    ),
    messages: replaying(
      "messages",
      (messages) => ({ system: SYSTEM, messages, max_tokens: 1024 }),
      ({ content }) => [{ role: "assistant", content }],
    ),
  };

const postTo = (port: number | undefined): Post => async (path, body) => {
  const http = await fetch(`http://127.0.0.1:${port}/v1/${path}`, {
    method: "POST",
    headers: { "content-type": "application/json", "anthropic-version": "2023-06-01" },
    body: JSON.stringify({ model: "m", ...body }),
  });
  if (!http.ok) throw new Error(`Sluice answered HTTP ${http.status}: ${await http.text()}`);
  return await http.json() as Answer;
};

/**
 * Holds every conversation, with `concurrency` turns open at once. The next turn is that of a
 * waiting conversation picked at random, and each goes to another gateway than the turn before it.
 */
export async function converse(
  makeClient: () => Client,
  ports: ReadonlyArray<number>,
  concurrency: number,
): Promise<void> {
  const waiting = Array.from(
    { length: CONVERSATIONS },
    (_, conversation) => ({ conversation, turn: 0, ask: makeClient() }),
  );
  let count = 0;
  const takeOne = () => waiting.splice(pick(`turn ${count++}`, waiting.length || 1), 1)[0];
  await concurrently(concurrency, async () => {
    for (let next = takeOne(); next !== undefined; next = takeOne()) {
      const { conversation, turn, ask } = next;
      const post = postTo(ports[(conversation + turn) % ports.length]);
      const answer = JSON.stringify(await ask(post, questionAt(next)));
      if (!answer.includes(replyTo(next))) throw new Error(`Sluice gave a wrong answer: ${answer}`);
      if (turn + 1 < TURNS) waiting.push({ ...next, turn: turn + 1 });
    }
  });
}
