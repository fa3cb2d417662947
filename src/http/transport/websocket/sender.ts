// Sends messages on a `ws` socket, with backpressure and a deadline.
import type { Socket } from "node:net";
import { Effect } from "effect";
import type { WebSocket } from "ws";
import type { Config } from "../../../services/config.ts";
import { makeWriteTimer, MAX_WRITE, splitWrite } from "../deadlines.ts";

interface Sender {
  /** Sends each text as a message, and waits until the peer has taken them. */
  readonly send: (texts: ReadonlyArray<string>) => Effect.Effect<void>;
  /** Whether a message may be half sent. Anything written now would become part of it. */
  readonly isMidMessage: () => boolean;
  /** Completes when the peer has stopped reading. */
  readonly stalled: Effect.Effect<void>;
}

export const makeSender = Effect.fnUntraced(function* (
  ws: WebSocket,
  socket: Socket,
): Effect.fn.Return<Sender, never, Config> {
  const timer = yield* makeWriteTimer;
  const lock = yield* Effect.makeSemaphore(1);
  /** The sends that hold the lock or wait for it. */
  let inLine = 0;

  const write = (frames: ReadonlyArray<string | Uint8Array>, fin: boolean) =>
    Effect.async<void>((resume) => {
      const onSent = () => {
        timer.stop();
        resume(Effect.void);
      };
      timer.start();
      socket.cork();
      frames.forEach((frame, i) =>
        ws.send(frame, { binary: false, fin }, i === frames.length - 1 ? onSent : undefined)
      );
      socket.uncork();
    });

  const writeInFragments = (text: string) => {
    const fragments = splitWrite(text);
    return Effect.forEach(fragments, (bytes, i) => write([bytes], i === fragments.length - 1));
  };

  const sendInTurn = (texts: ReadonlyArray<string>) =>
    Effect.acquireUseRelease(
      Effect.sync(() => inLine++),
      () => lock.withPermits(1)(Effect.forEach(texts, writeInFragments, { discard: true })),
      () => Effect.sync(() => inLine--),
    );

  return {
    send: (texts) =>
      Effect.suspend(() => {
        const size = texts.reduce((sum, text) => sum + text.length, 0);
        if (size === 0) return Effect.void;
        return size <= MAX_WRITE && inLine === 0 ? write(texts, true) : sendInTurn(texts);
      }),
    isMidMessage: () => inLine > 0,
    stalled: timer.stalled,
  };
});
