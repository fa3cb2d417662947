import { Effect, Random } from "effect";

export const STDIO_LABELS = ["p0", "p1"];

/** The options for each part of a task, with their weights. */
export const CHOICES = {
  via: { stream: 4, blocking: 3, socket: 3, background: 2, sdk: 4 },
  server: { http: 5, json: 3, p0: 2, p1: 2 },
  model: { works: 36, cuts: 2, ends: 1, stalls: 1, garbles: 2, throttles: 2, crashes: 1 },
  tool: { works: 44, returnsBlob: 5, throws: 3, hangs: 2, dies: 2, restarts: 2 },
  breaks: { nothing: 45, writes: 1, reads: 1, disk: 1 },
  inBackground: { follows: 1, resumes: 1, cancels: 1 },
  /** How the `openai` SDK asks, and what becomes of its first attempt. */
  sdkAsks: { blocking: 2, stream: 2, background: 1 },
  connection: { drops: 2, dropsUnnoticed: 1, stalls: 1 },
};

/** Plans what each task's client, model and tools will do. The seed does not fix their timing. */
export function planTasks(seed, count) {
  const random = Random.make(seed);
  const randomBelow = (limit) => Effect.runSync(random.nextIntBetween(0, limit));
  const pick = (weights) => {
    const options = Object.entries(weights).flatMap(([name, weight]) => Array(weight).fill(name));
    return options[randomBelow(options.length)];
  };

  return Array.from({ length: count }, (_, n) => {
    const [via, server, needsApproval] = [
      pick(CHOICES.via),
      pick(CHOICES.server),
      randomBelow(6) === 0,
    ];
    const sdk = via === "sdk"
      ? { asks: pick(CHOICES.sdkAsks), how: pick(CHOICES.connection), hasKey: randomBelow(2) === 0 }
      : undefined;
    // Each approval is sent twice, and both responses would then run a later round's calls.
    const toolRounds = needsApproval ? 1 : randomBelow(3);
    const rounds = Array.from({ length: toolRounds + 1 }, (_, round) => ({
      model: pick(CHOICES.model),
      breaks: pick(CHOICES.breaks),
      calls: Array.from({ length: round < toolRounds ? 1 + randomBelow(2) : 0 }, (_, i) => ({
        name: `${server}__${randomBelow(4) === 0 ? "look" : "act"}`,
        arguments: { token: `${n}/${round}/${i}`, how: pick(CHOICES.tool) },
      })),
    }));
    return {
      n,
      via,
      sdk,
      server,
      needsApproval,
      rounds,
      api: pick({ chat: 1, responses: 1 }),
      store: (sdk?.asks ?? via) === "background" || randomBelow(2) === 0,
      continues: randomBelow(2) === 0,
      inBackground: pick(CHOICES.inBackground),
      leaves: randomBelow(10) === 0,
      /** How many events the client reads before it leaves, resumes or cancels. */
      eventsToRead: 1 + randomBelow(12),
    };
  });
}
