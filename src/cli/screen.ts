import type { WriteStream } from "node:tty";
import { styleText } from "node:util";
import { Clock, Effect, Schedule, type Scope } from "effect";
import { divertLogs } from "./logging.ts";
import { indented, onOneLine } from "./sanitize.ts";

export type Colour = "green" | "red" | "yellow" | "gray" | "bold";

/** Standard output and error, with a status line beneath them. It writes what it is given. */
export interface Screen {
  /** Whether a person is watching standard error. */
  readonly isLive: boolean;
  /** Writes to standard output. */
  readonly print: (text: string) => void;
  /** Writes a line to standard error. */
  readonly note: (line: string) => void;
  /** Says, with a spinner, what is being waited for. `undefined` clears it. */
  readonly status: (text: string | undefined) => void;
}

/** Colours text, if `stream` shows colours. */
export const paint = (stream: WriteStream, colour: Colour, text: string): string =>
  stream.isTTY && stream.hasColors() ? styleText(colour, text, { validateStream: false }) : text;

const SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏";
const FRAME_MILLIS = 100;
const CLEAR_LINE = "\r\x1b[K";

/** A status line that wrapped could not be cleared. */
const unwrapped = (text: string) => `\x1b[?7l${text}\x1b[?7h`;

/** Runs a command with a screen, which shows its log too. It stops if its reader leaves. */
export const withScreen = <A, E, R>(
  command: (screen: Screen) => Effect.Effect<A, E, R>,
  unshown?: RegExp,
): Effect.Effect<A, E, R> =>
  Effect.scoped(Effect.flatMap(makeScreen, (screen) =>
    command(screen).pipe(
      divertLogs((message) => {
        if (unshown?.test(message)) return;
        screen.note(`${paint(process.stderr, "yellow", "!")} ${indented(message)}`);
      }),
      Effect.raceFirst(readerLeft),
    )));

/** As `head` does once it has enough. The listener stays, since later writes fail as well. */
const readerLeft = Effect.async<never>((resume) => {
  process.stdout.on("error", () => resume(Effect.interrupt));
});

const makeScreen: Effect.Effect<Screen, never, Scope.Scope> = Effect.gen(function* () {
  const { stdout, stderr } = process;
  const isLive = stderr.isTTY && process.env.TERM !== "dumb";
  const started = yield* Clock.currentTimeMillis;
  let status: string | undefined;
  let isDrawn = false;
  let isMidLine = false;

  const erase = () => {
    if (isDrawn) stderr.write(CLEAR_LINE);
    isDrawn = false;
  };
  const draw = (now: number) => {
    if (status === undefined || isMidLine) return;
    const frame = SPINNER.charAt(Math.floor((now - started) / FRAME_MILLIS) % SPINNER.length);
    const line = `${frame} ${Math.floor((now - started) / 1000)}s ${onOneLine(status)}`;
    stderr.write(CLEAR_LINE + unwrapped(paint(stderr, "gray", line)));
    isDrawn = true;
  };
  const endLine = () => {
    if (isMidLine && stdout.isTTY) stdout.write("\n");
    isMidLine = false;
  };

  yield* Effect.addFinalizer(() => Effect.sync(() => [erase, endLine].forEach((step) => step())));
  if (isLive) {
    const spin = Effect.repeat(
      Effect.map(Clock.currentTimeMillis, draw),
      Schedule.spaced(FRAME_MILLIS),
    );
    yield* Effect.forkScoped(spin);
  }
  return {
    isLive,
    print: (text) => {
      if (text === "") return;
      erase();
      stdout.write(text);
      isMidLine = !text.endsWith("\n");
    },
    note: (line) => {
      erase();
      endLine();
      stderr.write(`${line}\n`);
    },
    status: (text) => {
      status = text;
      if (text === undefined) erase();
    },
  };
});
