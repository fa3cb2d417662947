import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { chatOf, startStrict } from "../context/strict_model.ts";
import { range } from "../store/support.ts";
import { functionTool, startWithModel } from "../support/gateway.ts";
import { hollowPng, solid } from "../support/images.ts";
import { calling, DONE, imageBlock, READ_ONLY, startWithTools } from "../support/mcp.ts";
import { chunk, heldTurn, raw } from "../support/model.ts";
import { searching } from "../tool_search/support.ts";
import { button, link, region, shows, useBrowser } from "./support/console.ts";

const open = useBrowser();

const inspect = ({ url }, { id }, options) => open(`${url}/#/responses/${id}`, options);

const detail = (page) => page.getByRole("article", { name: "Response" });

const list = (page) => page.getByRole("navigation", { name: "Responses" });

test("the timeline has each round and call, with times, tokens and the context's size", async () => {
  const { gateway } = await startWithTools(
    [
      { ...calling("look", "fail", "unknown"), usage: { input: 1200, output: 40 } },
      { ...DONE, usage: { input: 4000, output: 2 } },
    ],
    {
      look: { ...READ_ONLY, run: () => "A heron" },
      fail: () => ({ isError: true, content: [{ type: "text", text: "No such bird" }] }),
    },
    { upstream: { contextWindow: 8000 } },
  );
  const page = await inspect(gateway, await gateway.create({ input: "Which bird?" }));
  await shows(region(page, "Timeline"), /Round 1\s+[\d.]+ m?s\s+1,200 in, 40 out\s+s \/ look\s+\d/);
  await shows(
    region(page, "Timeline"),
    /s \/ fail[^]*Did not succeed\s+Round 2[^]*4,000 in, 2 out/,
  );
  await shows(region(page, "Context"), /1,200\s+15% of 8,000[^]*4,000\s+50% of 8,000/);
  const track = region(page, "Context").locator(".track").last();
  const [whole, used] = [await track.boundingBox(), await track.locator(".bar").boundingBox()];
  expect(used.width / whole.width).toBeCloseTo(0.5);
  await shows(region(page, "Output"), /s__unknown\s+Refused/);

  await button(page, "s / fail").click();
  await shows(page.locator(":focus"), /s \/ fail\s+Failed/);
  await shows(region(page, "The model saw").last(), /The tool call failed[^]*No such bird/);
});

test("a search that the gateway ran is not shown as the client's call", async () => {
  const script = [searching("weather"), { calls: [{ name: "weather" }] }];
  const { gateway } = await startWithModel(script);
  const tools = [{ type: "tool_search" }, { ...functionTool("weather"), defer_loading: true }];
  const page = await inspect(gateway, await gateway.create({ tools }));
  await shows(region(page, "Output"), /tool_search\s+Completed[^]*weather\s+For the client to run/);
  expect(await page.getByText("For the client to run").count()).toBe(1);
});

test("a repair is shown with the rounds that needed it", async () => {
  const script = [...range(4).map(() => calling("look")), DONE];
  const { gateway } = await startWithTools(script, { look: () => "Nothing" });
  const page = await inspect(gateway, await gateway.create());
  await shows(
    region(page, "Model calls"),
    /Round 2\s+m at \w+\s+Round 3\s+m at \w+\s+repeated_calls\s+Round 4\s+m at \w+\s+repeated_calls\s+Round 5/,
  );
  await region(page, "Model calls").getByText("Round 3").click();
  await shows(region(page, "Model calls"), /Repair repeated_calls: /);
});

test("a compaction is shown with its summary, and a long input a page at a time", async () => {
  const { gateway } = await startStrict(() => DONE, { summarize: () => ({ text: "In short." }) });
  const input = [...chatOf(30), { role: "user", content: "And now?" }];
  const page = await inspect(gateway, await gateway.create({ input }), { colorScheme: "dark" });
  await page.getByText(/^The summary, which cost/).click();
  await shows(
    region(page, "Context"),
    /Compaction\s+Earlier turns were summarised\.[^]*In short\./,
  );

  await page.getByText("Input", { exact: true }).click();
  await shows(detail(page), /Question 21\.[^]*And now\?/);
  expect(await detail(page).innerText()).not.toContain("Question 11.");
  await button(page, "Show earlier items").click();
  await shows(detail(page), /Question 11\.[^]*Question 21\./);
  await region(page, "Context").scrollIntoViewIfNeeded();
});

test("megabytes of text are shown in part, and download whole", async () => {
  const text = range(400_000).map((i) => `Line ${i} é`).join("\n");
  const { gateway } = await startWithTools([calling("read"), DONE], { read: () => text });
  const page = await inspect(gateway, await gateway.create());
  const original = region(page, "The tool returned");
  await original.scrollIntoViewIfNeeded();
  await shows(original, /5\.6 MiB of text\s+Line 0 é[^]*The first 64 KiB of 5\.6 MiB/);
  await shows(region(page, "The model saw").locator(".notice"), /are left out/);
  await shows(region(page, "The model saw"), /Line 399999 é\s*$/);

  await button(original, "Show more").click();
  await shows(original, /The first 256 KiB/);
  expect(text.startsWith(await original.locator("pre").textContent())).toBe(true);
  const [file] = await Promise.all([
    page.waitForEvent("download"),
    button(original, "Download").click(),
  ]);
  expect(file.suggestedFilename()).toMatch(/^s-read-result\.txt$/);
  expect(readFileSync(await file.path(), "utf8") === text).toBe(true);
});

test("broken images, and those that a browser cannot show, are explained", async () => {
  const content = [
    imageBlock(await solid(300, 100).tiff().toBuffer(), "image/tiff"),
    imageBlock(hollowPng(90_000, 90_000)),
    imageBlock(Buffer.from("no image at all")),
  ];
  const { gateway } = await startWithTools([calling("look"), DONE], { look: () => ({ content }) });
  const page = await inspect(gateway, await gateway.create());
  const [original, seen] = [region(page, "The tool returned"), region(page, "The model saw")];
  await original.scrollIntoViewIfNeeded();
  await shows(
    original,
    /TIFF[^]*cannot show[^]*image\/png[^]*Try to show[^]*Not kept: an image is in no/,
  );
  await shows(seen.locator("figcaption"), /^300×100/);
  await shows(seen, /is not shown: the PNG is 90000×90000/);
  await button(original, "Try to show").click();
  await shows(original, /cannot show[^]*cannot show/);
});

test("markup from a user, a model or a tool stays text", async () => {
  const markup = "<img src=x><b id=made>bold</b><script>document.title='ran'</script>";
  const svg = `<svg xmlns="http://www.w3.org/2000/svg">${markup}</svg>`;
  const { gateway } = await startWithTools(
    [{ reasoning: markup, ...calling(["look", { markup }]) }, { text: markup }],
    { look: () => ({ content: [imageBlock(Buffer.from(svg), "image/svg+xml")] }) },
  );
  const image = { type: "input_image", image_url: "https://pictures.example/a.png" };
  const input = [{ role: "user", content: [{ type: "input_text", text: markup }, image] }];
  const page = await inspect(gateway, await gateway.create({ input }));
  await page.getByText("Input", { exact: true }).click();
  await shows(detail(page), /pictures\.example/);
  // The list, heading, reasoning, arguments, both views of the result, answer and input.
  await expect.poll(() => page.getByText(markup).count()).toBe(8);
  expect(await page.locator("#made, img").count()).toBe(0);
  expect(await page.title()).toBe(`${markup} · Sluice`);
});

test("a background response is followed live, cancelled and deleted", async () => {
  const { gateway, model } = await startWithModel([heldTurn("So far", "").turn]);
  const response = await gateway.create({ background: true, input: "Slowly" });
  const page = await inspect(gateway, response);
  await shows(detail(page), /Running\s+Background[^]*So far/);
  await button(page, "Cancel").click();
  await shows(detail(page), /Cancelled[^]*Round 1[^]*So far/);
  await shows(list(page), /Slowly\s+Cancelled/);
  await expect.poll(() => model.calls[0].closed).toBe(true);

  page.once("dialog", (dialog) => dialog.accept());
  await button(page, "Delete").click();
  await shows(list(page), /Nothing here/);
  await page.goto(`${gateway.url}/#/responses/${response.id}`);
  await shows(page.getByRole("alert"), /not found/);
});

test("a running response fills in when it ends", async () => {
  const { turn, release } = heldTurn("So", " far");
  const { gateway } = await startWithModel([turn]);
  const http = await gateway.post({ stream: true, input: "Slowly" });
  const page = await open(`${gateway.url}/#/responses`);
  await list(page).getByRole("link", { name: /Slowly\s*Running/ }).click();
  await shows(detail(page), /still running/);
  release();
  await gateway.read(http);
  await shows(detail(page), /Completed[^]*So far/);
  await expect.poll(() => list(page).getByRole("list").innerText()).not.toContain("Running");
});

test("the list is paged, and moved through by keyboard", async () => {
  const { gateway } = await startWithModel(() => DONE);
  let previous_response_id;
  for (const i of range(33)) {
    previous_response_id = (await gateway.create({ input: `Ask ${i}.`, previous_response_id })).id;
  }
  const page = await open(`${gateway.url}/#/responses`);
  await shows(list(page), /Ask 32\.[^]*Ask 3\.\n.*\s+Newer\s+Page 1/);
  await button(page, "Older").click();
  await shows(list(page), /Any model\s+m\s+Ask 2\.[^]*Ask 0\.[^]*Page 2/);
  expect(await button(page, "Older").isDisabled()).toBe(true);

  await list(page).getByRole("link").first().focus();
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Enter");
  await shows(detail(page).locator("h1"), "Ask 1.");
  await link(page, "Previous turn").click();
  await shows(detail(page).locator("h1"), "Ask 0.");
  await button(page, "Newer").click();
  await shows(list(page), /Any model\s+m\s+Ask 32\./);
});

test("one Tab leads from the selected response to its details", async () => {
  const { gateway } = await startWithModel(() => DONE);
  for (const input of ["One", "Two", "Three"]) await gateway.create({ input });
  const page = await open(`${gateway.url}/#/responses`);
  await page.getByRole("link", { name: /^Three/ }).press("Enter");
  await shows(page.locator("article h1"), "Three");
  await page.keyboard.press("Tab");
  await shows(page.locator(":focus"), "Continue in the playground");

  await page.keyboard.press("Shift+Tab");
  await page.keyboard.press("ArrowDown");
  await shows(page.locator(":focus"), /^Two/);
  expect(await page.locator(":focus").evaluate((one) => getComputedStyle(one).outlineStyle))
    .toBe("solid");
});

test("the reason for an unfinished answer is at the top", async () => {
  const { gateway } = await startWithModel([raw(chunk({ content: "So" }, "length"), "[DONE]")]);
  const page = await inspect(gateway, await gateway.create());
  await shows(page.locator("article > header"), /Incomplete\s+It was cut short: max_output_tokens/);
});
