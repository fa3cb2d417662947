import { networkInterfaces } from "node:os";

/** server-everything listens on every interface, and a browser calls home. */
export function requireLoopbackOnly() {
  const exposed = Object.entries(networkInterfaces())
    .filter(([, addresses]) => addresses.some(({ internal }) => !internal))
    .map(([name]) => name);
  if (exposed.length === 0) return;
  throw new Error(
    `This test starts a program that could use ${exposed.join(", ")}. ` +
      "Run this suite in a network namespace with only loopback, as .ci/run does: " +
      "unshare --net sh -c 'ip link set lo up && npm run test:real'",
  );
}
