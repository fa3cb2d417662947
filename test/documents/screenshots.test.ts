import { expect, test } from "vitest";
import { user } from "../support/codex.ts";
import { startWithModel } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { DONE } from "../support/mcp.ts";
import { refusal } from "../support/model.ts";
import { sizesOfImagesIn } from "./support.ts";

const tools = [{ type: "computer_use_preview" }];
const dataUrl = (bytes) => `data:image/png;base64,${bytes.toString("base64")}`;
const png = async (width, height) => dataUrl(await solid(width, height).png().toBuffer());

const steps = (urls) => [
  user("Click it."),
  ...urls.flatMap((image_url, i) => [
    { type: "computer_call", call_id: `c${i}`, action: { type: "screenshot" } },
    {
      type: "computer_call_output",
      call_id: `c${i}`,
      output: { type: "computer_screenshot", image_url },
      acknowledged_safety_checks: [],
    },
  ]),
];

const start = (upstream, script = () => DONE) =>
  startWithModel(script, { api: "responses", upstream });
const kindsIn = ({ input }) => input.slice(1).map(({ type }) => type);

test("a screenshot is fitted inside its item, the same on every turn", async () => {
  const { gateway, model } = await start();
  const { id } = await gateway.create({ input: steps([await png(4000, 2000)]), tools });
  await gateway.create({ previous_response_id: id, tools });
  const [first, second] = model.requests;
  expect(await sizesOfImagesIn(first)).toEqual([[2000, 1000]]);
  expect(first.input[2]).toMatchObject({
    type: "computer_call_output",
    acknowledged_safety_checks: [],
  });
  expect(first.input[3].content[0].text).toMatch(/The last screenshot: .*4000×2000 to 2000×1000/);
  expect(second.input.slice(0, 4)).toEqual(first.input);
});

test("a screenshot that needs no fitting leaves its item as it came", async () => {
  const { gateway, model } = await start();
  const input = steps([await png(800, 600)]);
  await gateway.create({ input, tools });
  expect(model.requests[0].input.slice(1)).toEqual(input.slice(1));
});

test("screenshots count toward maxCount, and a step that has lost its own is sent as a function's", async () => {
  const { gateway, model } = await start({ images: { maxCount: 2 } });
  await gateway.create({
    input: steps([await png(41, 40), await png(42, 40), await png(43, 40)]),
    tools,
  });
  const [body] = model.requests;
  expect(await sizesOfImagesIn(body)).toEqual([[42, 40], [43, 40]]);
  expect(kindsIn(body).slice(0, 3)).toEqual([
    "function_call",
    "function_call_output",
    "computer_call",
  ]);
});

test("a broken screenshot becomes a note", async () => {
  const { gateway, model } = await start();
  await gateway.create({ input: steps([(await png(800, 600)).slice(0, 202)]), tools });
  expect(kindsIn(model.requests[0])).toEqual(["function_call", "function_call_output"]);
  expect(model.requests[0].input[2].output).toContain("An image is not shown");
});

test("a server that does not know the item gets the fitted screenshot in a function's output", async () => {
  const script = (body) =>
    kindsIn(body).includes("computer_call") ? refusal(400, "unknown input item type") : DONE;
  const { gateway, model } = await start({}, script);
  await gateway.create({ input: steps([await png(4000, 2000)]), tools });
  expect(await sizesOfImagesIn(model.requests.at(-1))).toEqual([[2000, 1000]]);
});
