import type { WriteStream } from "node:tty";
import { styleText } from "node:util";
import { Clock, Effect, Schedule, type Scope } from "effect";
import { redirectLogs } from "./logging.ts";
import { sanitizeIndented, sanitizeOneLine } from "./sanitize.ts";

type Color = "green" | "red" | "yellow" | "gray" | "bold";

/** Standard output and error, with a status line beneath them. Callers sanitize their text. */
export interface Screen {
  /** Whether a person is watching standard error. */
  readonly isLive: boolean;
  /** Writes to standard output. */
  readonly print: (text: string) => void;
  /** Writes a line to standard error. */
  readonly note: (line: string) => void;
  /** Shows a spinner and what the command is waiting for. `undefined` clears it. */
  readonly status: (text: string | undefined) => void;
}

/** Colours text, if `stream` shows colours. */
export const colorize = (stream: WriteStream, color: Color, text: string): string =>
  stream.isTTY && stream.hasColors() ? styleText(color, text, { validateStream: false }) : text;

const SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏";
const FRAME_MILLIS = 100;
const CLEAR_LINE = "\r\x1b[K";

/** Turns off line wrapping, since a status line that wrapped could not be cleared. */
const withoutWrapping = (text: string) => `\x1b[?7l${text}\x1b[?7h`;

/** Runs a command with a screen, which also shows its log. It stops if standard output closes. */
export const withScreen = <A, E, R>(
  command: (screen: Screen) => Effect.Effect<A, E, R>,
  hiddenLogs?: RegExp,
): Effect.Effect<A, E, R> =>
  Effect.scoped(Effect.flatMap(makeScreen, (screen) =>
    command(screen).pipe(
      redirectLogs((message) => {
        if (hiddenLogs?.test(message)) return;
        screen.note(`${colorize(process.stderr, "yellow", "!")} ${sanitizeIndented(message)}`);
      }),
      Effect.raceFirst(stdoutClosed),
    )));

/** Interrupts when the pipe closes, as with `| head`. Later writes need the listener too. */
const stdoutClosed = Effect.async<never>((resume) => {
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
    const line = `${frame} ${Math.floor((now - started) / 1000)}s ${sanitizeOneLine(status)}`;
    stderr.write(CLEAR_LINE + withoutWrapping(colorize(stderr, "gray", line)));
    isDrawn = true;
  };
  const endLine = () => {
    if (isMidLine && stdout.isTTY) stdout.write("\n");
    isMidLine = false;
  };

  yield* Effect.addFinalizer(() =>
    Effect.sync(() => {
      erase();
      endLine();
    })
  );
  if (isLive) {
    const drawNow = Effect.map(Clock.currentTimeMillis, draw);
    yield* Effect.forkScoped(Effect.repeat(drawNow, Schedule.spaced(FRAME_MILLIS)));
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
