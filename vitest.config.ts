import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";
import manifest from "./package.json" with { type: "json" };

// The timeouts only catch a hang. No test asserts how fast anything is.
const timeouts = {
  testTimeout: 60_000,
  hookTimeout: 60_000,
  expect: { poll: { timeout: 20_000 } },
};
const shared = { ...timeouts, unstubEnvs: true, restoreMocks: true };

export default defineConfig({
  test: {
    // Vitest would keep a core back, and so on two would run one file at a time.
    maxWorkers: availableParallelism(),
    // Loading Effect anew for each file would take as long as the tests do.
    isolate: false,
    projects: [
      { test: { ...shared, name: "unit", include: ["test/**/*.test.ts"], exclude: ["test/real"] } },
      {
        // A file cannot raise this for itself: without isolation, `vi.setConfig` may be ignored.
        test: {
          ...shared,
          name: "real",
          include: ["test/real/**/*.test.ts"],
          testTimeout: 600_000,
        },
        // test/real/node_modules has copies of some of these, and a test must get the gateway's.
        resolve: { dedupe: Object.keys(manifest.dependencies) },
      },
    ],
  },
});
