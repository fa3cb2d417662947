import { expect, test } from "vitest";
import { offerUnderLabel } from "../../src/services/tools/offer.ts";

const listedTool = () => ({
  name: "look",
  description: "Looks.",
  inputSchema: {},
  readOnly: true,
  idempotent: true,
});

const offer = (tool: ReturnType<typeof listedTool>, label: string, description?: string) => {
  const approval = { config: "never", request: "never" } as const;
  const rules = { label, description, builtinsOnly: false, allowed: [], approval };
  return offerUnderLabel(rules, [tool], new Set(), () => ({}))[0]?.definition;
};

test("the rounds of one listing share a definition, so that its tokens are counted once", () => {
  const tool = listedTool();
  expect(offer(tool, "a")).toBe(offer(tool, "a"));
});

test("one request's label and description of a server do not reach another", () => {
  const tool = listedTool();
  expect(offer(tool, "a", "Ann's.")?.description).toBe("Looks.\n\nAbout the a tools: Ann's.");
  expect(offer(tool, "a")).toMatchObject({ name: "a__look", description: "Looks." });
  expect(offer(tool, "b")).toMatchObject({ name: "b__look", description: "Looks." });
});

test("a tool that an embedder's client changes in place is offered as it now is", () => {
  const tool = listedTool();
  offer(tool, "a");
  tool.description = "Looks closely.";
  expect(offer(tool, "a")?.description).toBe("Looks closely.");
  tool.inputSchema = { type: "object" };
  expect(offer(tool, "a")?.parameters).toEqual({ type: "object" });
});
