// Gives a file a worker thread of its own. Ending the thread stops PDFium wherever it is, and is the
// only way to get WebAssembly's memory back.
import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { Worker } from "node:worker_threads";
import { Data, Effect, Queue, type Scope } from "effect";
import { SLICE } from "../../../domain/slices.ts";
import { formatSize } from "../../../domain/text.ts";
import { runCooperatively } from "../../fibers.ts";
import type { Answers, Problem, Reply, Request } from "./worker/messages.ts";

/** What PDFium may allocate for one PDF, beside its copy of the file. */
export const MAX_HEAP = 512 * 2 ** 20;
const MAX_JAVASCRIPT_HEAP_MIB = 256;
/** In characters. 2,000 pages of small print have about 10 million. */
export const MAX_TEXT_LENGTH = 16_000_000;

/** The file itself is at fault and would be refused again, so the outcome can be cached. */
export class FileRefused extends Data.TaggedError("FileRefused")<{
  readonly reason: string;
  readonly isOverLimit?: true;
}> {}

/** After a refusal PDFium may be in any state, so nothing more should be asked. */
type Ask = <R extends Request>(request: R) => Effect.Effect<Answers[R["_tag"]], FileRefused>;

/** Node's types leave it out. */
declare const WebAssembly: { readonly compile: (bytes: Uint8Array) => Promise<object> };

let compiled: object | undefined;

/** Compiles PDFium off the main thread, once for the process. */
export const loadPdfium: Effect.Effect<object> = Effect.promise(async () =>
  compiled ??= await WebAssembly.compile(
    await readFile(createRequire(import.meta.url).resolve("@embedpdf/pdfium/pdfium.wasm")),
  )
);

/** A thread that cannot start, or that fails through no fault of the file, is a defect. */
export const startThread: Effect.Effect<Ask, never, Scope.Scope> = Effect.gen(function* () {
  const replies = yield* Queue.unbounded<Effect.Effect<unknown, FileRefused>>();
  const worker = yield* Effect.acquireRelease(
    Effect.sync(() => startWorker((reply) => Queue.unsafeOffer(replies, reply))),
    (worker) => Effect.promise(async () => await worker.terminate()),
  );
  return <R extends Request>(request: R) =>
    Effect.suspend(() => {
      worker.postMessage(request, "bytes" in request ? [request.bytes.buffer] : []);
      return Effect.flatten(Queue.take(replies)) as Effect.Effect<Answers[R["_tag"]], FileRefused>;
    });
});

const startWorker = (onReply: (reply: Effect.Effect<unknown, FileRefused>) => void): Worker =>
  new Worker(new URL("./worker/main.js", import.meta.url), {
    // The host's flags may preload modules, or be ones that a worker refuses.
    execArgv: [],
    resourceLimits: { maxOldGenerationSizeMb: MAX_JAVASCRIPT_HEAP_MIB },
  })
    .on("message", (reply: Reply<unknown>) => {
      onReply("answer" in reply ? Effect.succeed(reply.answer) : refusalOf(reply.problem));
    })
    .on("error", (error: NodeJS.ErrnoException) => {
      const isFull = error.code === "ERR_WORKER_OUT_OF_MEMORY";
      onReply(isFull ? refusalOf({ _tag: "OutOfMemory" }) : Effect.die(error));
    })
    .on("exit", (code) => onReply(Effect.dieMessage(`The thread ended with code ${code}.`)));

/** A copy to hand over. `postMessage` would make one in a single step, and of the whole buffer. */
export const copyForThread = (bytes: Uint8Array): Effect.Effect<Uint8Array<ArrayBuffer>> =>
  runCooperatively(function* () {
    const copy = new Uint8Array(bytes.length);
    for (let at = 0; at < bytes.length; at += SLICE) {
      copy.set(bytes.subarray(at, at + SLICE), at);
      yield;
    }
    return copy;
  });

function refusalOf(problem: Problem): FileRefused {
  switch (problem._tag) {
    case "Cut":
      return new FileRefused({ reason: "the PDF is truncated: its end is missing" });
    case "Encrypted":
      return new FileRefused({ reason: "the PDF is encrypted, and needs a password" });
    case "Corrupt": {
      const where = problem.page === undefined ? "" : ` at page ${problem.page}`;
      return new FileRefused({ reason: `the PDF is corrupt${where}` });
    }
    case "OutOfMemory":
      return overLimit(`it needs more memory than the limit of ${formatSize(MAX_HEAP)}`);
    case "TooMuchText":
      return overLimit(`its text is over the limit of ${MAX_TEXT_LENGTH / 1e6} million characters`);
  }
}

export const overLimit = (reason: string): FileRefused =>
  new FileRefused({ reason, isOverLimit: true });
