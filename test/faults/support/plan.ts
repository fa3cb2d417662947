import { Effect, Random } from "effect";

export const STDIO_LABELS = ["p0", "p1"];

/** Each choice with its weight. */
export const CHOICES = {
  via: { stream: 4, blocking: 3, socket: 3, background: 2 },
  server: { http: 5, json: 3, p0: 2, p1: 2 },
  model: { well: 36, cuts: 2, ends: 1, stalls: 1, garbles: 2, throttles: 2, crashes: 1 },
  tool: { works: 44, paints: 5, throws: 3, hangs: 2, dies: 2, restarts: 2 },
  breaks: { nothing: 45, writes: 1, reads: 1, disk: 1 },
  inBackground: { follows: 1, resumes: 1, cancels: 1 },
};

/** What each task's client, model and tools will do. The seed fixes that, but not their timing. */
export function planTasks(seed, count) {
  const random = Random.make(seed);
  const below = (limit) => Effect.runSync(random.nextIntBetween(0, limit));
  const pick = (weights) => {
    const deck = Object.entries(weights).flatMap(([name, weight]) => Array(weight).fill(name));
    return deck[below(deck.length)];
  };

  return Array.from({ length: count }, (_, n) => {
    const [via, server, asks] = [pick(CHOICES.via), pick(CHOICES.server), below(6) === 0];
    // An approval is answered twice, and both answers would rightly go on to a later round's calls.
    const toolRounds = asks ? 1 : below(3);
    const rounds = Array.from({ length: toolRounds + 1 }, (_, round) => ({
      model: pick(CHOICES.model),
      breaks: pick(CHOICES.breaks),
      calls: Array.from({ length: round < toolRounds ? 1 + below(2) : 0 }, (_, i) => ({
        name: `${server}__${below(4) === 0 ? "look" : "act"}`,
        arguments: { token: `${n}/${round}/${i}`, how: pick(CHOICES.tool) },
      })),
    }));
    return {
      n,
      via,
      server,
      asks,
      rounds,
      api: pick({ chat: 1, responses: 1 }),
      store: via === "background" || below(2) === 0,
      continues: below(2) === 0,
      inBackground: pick(CHOICES.inBackground),
      leaves: below(10) === 0,
      /** The events that a client reads before it leaves, resumes or cancels. */
      patience: 1 + below(12),
    };
  });
}
