import { expect, test } from "vitest";
import { finished } from "../cli/support.ts";
import { CONTEXT_WINDOW, startLlama } from "./support/llama.ts";

test("sluice check names the flag that a llama-server lacks", async () => {
  const upstreams = { llama: { url: await startLlama(CONTEXT_WINDOW, ["--no-jinja"]) } };
  const { code, stdout } = await finished(["check"], { upstreams, store: "memory" });
  expect(stdout).toMatch(
    /^warn .*tiny: .*requires --jinja flag\n.*llama.cpp, start it with --jinja/m,
  );
  expect(code).toBe(0);
});
