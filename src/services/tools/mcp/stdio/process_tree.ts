import { type ChildProcess, execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

const run = promisify(execFile);

const POLL_MILLIS = 20;
/** How long a server gets to leave after its input ends, and again after SIGTERM. */
const GRACE_MILLIS = { endOfInput: 300, sigterm: 1500 };

interface Process {
  readonly pid: number;
  readonly parent: number;
  readonly group: number;
}

/**
 * Stops a process and all that it started. A wrapper such as npx passes on no signal, and a
 * browser starts a process group of its own, so every group in the tree is signalled.
 */
export const stopProcessTree = async (child: ChildProcess): Promise<void> => {
  const { pid } = child;
  if (pid === undefined) return;
  const running = () => child.exitCode === null && child.signalCode === null;
  if (process.platform === "win32") {
    if (running()) await run("taskkill", ["/pid", String(pid), "/T", "/F"]).catch(() => undefined);
    return;
  }
  // Taken first: once a parent is gone, nothing links its children to it.
  const groups = groupsUnder(pid, await listProcesses().catch(() => []));
  const signal = (name: NodeJS.Signals | 0) => groups.filter((group) => signalGroup(group, name));

  child.stdin?.end();
  await waitWhile(running, GRACE_MILLIS.endOfInput);
  signal("SIGTERM");
  await waitWhile(() => signal(0).length > 0, GRACE_MILLIS.sigterm);
  signal("SIGKILL");
};

const waitWhile = async (condition: () => boolean, millis: number): Promise<void> => {
  for (let waited = 0; waited < millis && condition(); waited += POLL_MILLIS) {
    await sleep(POLL_MILLIS);
  }
};

/** Whether the group still had a process to signal. */
const signalGroup = (group: number, name: NodeJS.Signals | 0): boolean => {
  try {
    return process.kill(-group, name);
  } catch {
    return false;
  }
};

/** The leader's own group, and each group that one of its descendants leads. */
const groupsUnder = (leader: number, processes: ReadonlyArray<Process>): ReadonlyArray<number> => {
  const tree = new Set(processes.filter(({ group }) => group === leader).map(({ pid }) => pid));
  // A Set's iterator also visits what is added on the way.
  for (const member of tree) {
    for (const { pid, parent } of processes) if (parent === member) tree.add(pid);
  }
  const leaders = processes.filter(({ pid, group }) => tree.has(pid) && pid === group);
  return [...new Set([leader, ...leaders.map(({ pid }) => pid)])];
};

const listProcesses = async (): Promise<ReadonlyArray<Process>> => {
  // Slim container images have no `ps`.
  const rows = process.platform === "linux"
    ? await rowsFromProc()
    : (await run("ps", ["-A", "-o", "pid=,ppid=,pgid="])).stdout.split("\n");
  return rows.map((row) => {
    const [pid = NaN, parent = NaN, group = NaN] = row.trim().split(/\s+/).map(Number);
    return { pid, parent, group };
  });
};

const rowsFromProc = async (): Promise<ReadonlyArray<string>> => {
  const pids = (await readdir("/proc")).filter((name) => /^\d+$/.test(name));
  return pids.flatMap((pid) => {
    try {
      // "PID (name) STATE PARENT GROUP ...", where the name may hold anything. It is read from
      // memory, and hundreds of asynchronous reads would take seconds on a busy event loop.
      const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
      return `${pid} ${stat.slice(stat.lastIndexOf(")") + ") S ".length)}`;
    } catch {
      return [];
    }
  });
};
