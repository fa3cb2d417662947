// Tags that some models reason in, and that people also ask for in their prompts.
import { expect, test } from "vitest";
import { answerOf, startWithModel } from "../support/gateway.ts";

const text = "<reasoning>Add them up.</reasoning>\n<answer>Four.</answer>";

test("the tag marks reasoning unless the prompt may have asked for it", async () => {
  const { gateway } = await startWithModel(() => ({ text }));
  const answerTo = async (request) => answerOf((await gateway.stream(request)).response);
  expect(await answerTo({ input: "Two and two?" })).toBe("<answer>Four.</answer>");
  for (const asks of ["Start with <reasoning>.", "Use `reasoning` tags.", "Answer in XML."]) {
    expect(await answerTo({ input: asks })).toBe(text);
    expect(await answerTo({ instructions: asks, input: "Two and two?" })).toBe(text);
  }
});

test("the tag is a part of the answer once the model has reasoned in another way", async () => {
  for (const turn of [{ reasoning: "Easy.", text }, { text: `<think>Easy.</think>${text}` }]) {
    const { gateway } = await startWithModel([turn]);
    expect(answerOf((await gateway.stream()).response)).toBe(text);
  }
});
