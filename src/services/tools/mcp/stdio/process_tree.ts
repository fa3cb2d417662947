import { type ChildProcess, execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { promisify } from "node:util";
import { Effect, Schedule } from "effect";

const POLL_MILLIS = 20;
/** How long a server has to exit after its stdin closes, and again after SIGTERM. */
const GRACE_MILLIS = { stdinClosed: 300, sigterm: 1500 };

/**
 * Stops a process and all its descendants. A wrapper such as npx forwards no signals, and a browser
 * starts a process group of its own, so every group in the tree is signalled.
 */
export const stopProcessTree = Effect.fnUntraced(function* (
  child: ChildProcess,
): Effect.fn.Return<void> {
  const { pid } = child;
  if (pid === undefined) return;
  const isRunning = () => child.exitCode === null && child.signalCode === null;
  if (process.platform === "win32") {
    if (isRunning()) yield* Effect.ignore(run("taskkill", ["/pid", String(pid), "/T", "/F"]));
    return;
  }
  // This comes first, because children cannot be traced to a parent that has exited.
  const groups = groupsUnder(pid, yield* listProcesses);
  const signalAll = (signal: Signal) => groups.filter((group) => signalGroup(group, signal));

  child.stdin?.end();
  yield* waitWhile(isRunning, GRACE_MILLIS.stdinClosed);
  signalAll("SIGTERM");
  yield* waitWhile(() => signalAll(0).length > 0, GRACE_MILLIS.sigterm);
  signalAll("SIGKILL");
});

const waitWhile = (condition: () => boolean, maxMillis: number) =>
  Effect.repeat(Effect.void, {
    while: condition,
    schedule: Schedule.fixed(POLL_MILLIS),
    times: maxMillis / POLL_MILLIS,
  });

/** Signal 0 only tests whether the target exists. */
type Signal = NodeJS.Signals | 0;

/** Returns whether the group still had a process to signal. */
const signalGroup = (group: number, signal: Signal): boolean => {
  try {
    return process.kill(-group, signal);
  } catch {
    return false;
  }
};

interface Process {
  readonly pid: number;
  readonly parent: number;
  readonly group: number;
}

/** The leader's own group, and each group that one of its descendants leads. */
const groupsUnder = (leader: number, processes: ReadonlyArray<Process>): ReadonlyArray<number> => {
  const tree = new Set(processes.filter(({ group }) => group === leader).map(({ pid }) => pid));
  // A Set's iterator also visits the members that are added during the loop.
  for (const member of tree) {
    for (const { pid, parent } of processes) if (parent === member) tree.add(pid);
  }
  const leaders = processes.filter(({ pid, group }) => tree.has(pid) && pid === group);
  return [...new Set([leader, ...leaders.map(({ pid }) => pid)])];
};

/** Returns the lines that a command prints. */
const run = (command: string, args: ReadonlyArray<string>) =>
  Effect.tryPromise(async () => (await promisify(execFile)(command, args)).stdout.split("\n"));

/** Slim container images have no `ps`, so on Linux the same rows are read from /proc. */
const rowsFromProc = Effect.tryPromise(async () => {
  const pids = (await readdir("/proc")).filter((name) => /^\d+$/.test(name));
  return pids.flatMap((pid) => {
    try {
      // /proc is in memory, and hundreds of asynchronous reads take seconds on a busy event loop.
      const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
      // The format is "PID (name) STATE PARENT GROUP ...", and the name may contain anything.
      return `${pid} ${stat.slice(stat.lastIndexOf(")") + ") S ".length)}`;
    } catch {
      return [];
    }
  });
});

const parseRow = (row: string): Process => {
  const [pid = NaN, parent = NaN, group = NaN] = row.trim().split(/\s+/).map(Number);
  return { pid, parent, group };
};

const listProcesses: Effect.Effect<ReadonlyArray<Process>> = Effect.match(
  process.platform === "linux" ? rowsFromProc : run("ps", ["-A", "-o", "pid=,ppid=,pgid="]),
  { onSuccess: (rows) => rows.map(parseRow), onFailure: () => [] },
);
