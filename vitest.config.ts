import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";

// The timeouts only catch a hang. No test asserts how fast anything is.
const shared = { testTimeout: 60_000, hookTimeout: 60_000, expect: { poll: { timeout: 20_000 } } };

export default defineConfig({
  test: {
    // Vitest would keep a core back, and so on two would run one file at a time.
    maxWorkers: availableParallelism(),
    projects: [
      { test: { ...shared, name: "unit", include: ["test/**/*.test.ts"], exclude: ["test/real"] } },
      { test: { ...shared, name: "real", include: ["test/real/**/*.test.ts"] } },
    ],
  },
});
