// How the rarer input items are put to the model. test/real/input_items.test.ts tries every type.
import { describe, expect, test } from "vitest";
import { user } from "../support/codex.ts";
import { startWithModel } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { APIS, imagesIn, resultsIn } from "../support/model.ts";

async function sentUpstream(request, config) {
  const { gateway, model } = await startWithModel([{ text: "Yes." }], config);
  await gateway.create(request);
  return model.requests[0];
}

const textsIn = (body) =>
  (body.messages ?? body.input).flatMap(({ content }) => content ?? [])
    .map((part) => part.text ?? part).join("\n");

const COMPUTER_CALL = { type: "computer_call", call_id: "c", action: { type: "screenshot" } };

describe.each(APIS)("with a %s upstream", (api) => {
  test("an output with no call, and an agent's message, are read as input", async () => {
    const input = [
      { type: "function_call_output", name: "wait", output: "The build passed." },
      {
        type: "agent_message",
        author: "/root/tester",
        recipient: "/root",
        content: [
          { type: "input_text", text: "All green." },
          { type: "encrypted_content", encrypted_content: "gAAAA" },
        ],
      },
    ];
    const body = await sentUpstream({ input }, { api });
    expect((body.messages ?? body.input).map(({ role }) => role)).toEqual(["user"]);
    expect(textsIn(body)).toMatch(
      /wait.*The build passed\..*\/root\/tester.*All green\..*Encrypted/s,
    );
    expect(textsIn(body)).not.toContain("gAAAA");
  });

  test("an output whose call is gone is read once the conversation has moved on", async () => {
    const input = [
      { type: "function_call_output", call_id: "gone", output: "Ebb." },
      user("Go on."),
      { type: "local_shell_call_output", id: "gone too", output: "Flood." },
    ];
    expect(textsIn(await sentUpstream({ input }, { api }))).toMatch(/Ebb\..*Go on\..*Flood\./s);
  });

  test("the items of an older Codex's thread are taken", async () => {
    const input = [
      { type: "compaction_summary", encrypted_content: "gAAAA" },
      { type: "ghost_snapshot", ghost_commit: { id: "4b825dc" } },
      user("Go on."),
    ];
    const body = await sentUpstream({ input }, { api });
    expect(textsIn(body)).toMatch(/summary.*cannot read.*Go on\./s);
    expect(JSON.stringify(body)).not.toMatch(/gAAAA|4b825dc/);
  });

  test("a screenshot is an image", async () => {
    const png = await solid(64, 64).png().toBuffer();
    const image_url = `data:image/png;base64,${png.toString("base64")}`;
    const output = { type: "computer_screenshot", image_url };
    const input = [user("Look."), COMPUTER_CALL, {
      type: "computer_call_output",
      call_id: "c",
      output,
    }];
    expect(imagesIn(await sentUpstream({ input }, { api }))).toEqual([image_url]);
  });

  test("the model is told of a part that it cannot be shown", async () => {
    const content = [{ type: "input_image", file_id: "f" }, {
      type: "input_audio",
      audio_url: "u",
    }];
    const body = await sentUpstream({ input: [{ role: "user", content }, user("Well?")] }, { api });
    expect(textsIn(body)).toMatch(/An image was here.*Audio was here/s);
  });

  test("the last configuration_update sets the effort", async () => {
    const update = (effort) => ({ type: "configuration_update", reasoning: { effort } });
    const input = [update("medium"), user("One."), update("high"), user("Two.")];
    const body = await sentUpstream({ input, reasoning: { effort: "low" } }, { api });
    expect(body.reasoning_effort ?? body.reasoning.effort).toBe("high");
  });

  test("a local shell's output may name its call in any of three ways", async () => {
    const call = (fields) => ({ type: "local_shell_call", action: { command: ["ls"] }, ...fields });
    const input = [
      user("List."),
      call({ call_id: "a" }),
      { type: "function_call_output", call_id: "a", output: "one" },
      call({ call_id: "b" }),
      { type: "local_shell_call_output", id: "b", output: "two" },
      call({ id: "lsh_c", call_id: null }),
      { type: "local_shell_call_output", id: "lsh_c", output: "three" },
    ];
    expect(resultsIn(await sentUpstream({ input }, { api }))).toEqual(["one", "two", "three"]);
  });
});

test("a Responses upstream gets the items of its own tools unchanged", async () => {
  const output = { type: "computer_call_output", call_id: "c", output: { file_id: "f" } };
  const items = [COMPUTER_CALL, output, { type: "vendor_item", data: 1 }];
  const request = { input: [user("Look."), ...items], tools: [{ type: "computer_use_preview" }] };
  expect((await sentUpstream(request, { api: "responses" })).input.slice(1)).toEqual(items);
});
