import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { Effect, Supervisor } from "effect";
import { onTestFinished } from "vitest";
import { isRunning } from "./process.ts";

/** Collects one field of each message on these diagnostics channels into a list that grows. */
function collect(field, ...channels) {
  const all = [];
  const add = (message) => all.push(message[field]);
  for (const channel of channels) subscribe(channel, add);
  onTestFinished(() => channels.forEach((channel) => unsubscribe(channel, add)));
  return all;
}

const describe = (fiber) => `#${fiber.id().id} in ${fiber.currentSpan?.name ?? "no span"}`;

/** Watches every socket and child of this process, and the fibers that `layer` is provided to. */
export function watchResources() {
  const sockets = collect("socket", "net.client.socket", "net.server.socket");
  const children = collect("process", "child_process");
  const supervisor = Supervisor.unsafeTrack();
  return {
    layer: Supervisor.addSupervisor(supervisor),
    fibers: () => Effect.runSync(supervisor.value).map(describe),
    sockets: () =>
      sockets.filter(({ destroyed }) => !destroyed)
        .map(({ localPort, remotePort }) => `${localPort} to ${remotePort}`),
    children: () =>
      children.filter(({ pid, exitCode, signalCode }) =>
        (exitCode ?? signalCode) === null && isRunning(pid)
      )
        .map(({ spawnargs }) => spawnargs.join(" ")),
  };
}
