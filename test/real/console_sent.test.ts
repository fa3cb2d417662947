import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { lines, resultsById } from "../console/support.ts";
import { chatOf, startStrict } from "../context/strict_model.ts";
import { fleetOf, startReplicas, upTo } from "../replicas/support.ts";
import { FOLDER, loadDump, startDumpGateway } from "../store/formats.ts";
import { sqliteUrl, travel } from "../store/support.ts";
import { itemsOf, mcpTool, startGateway } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { calling, DONE, imageBlock, READ_ONLY, startMcp, startWithTools } from "../support/mcp.ts";
import { imagesIn, refusal } from "../support/model.ts";
import { searching, startWithMany, using } from "../tool_search/support.ts";
import { button, region, SCREENS, shows, signIn, useBrowser } from "./support/console.ts";

const open = useBrowser();

const picture = async (width, height) => ({
  content: [imageBlock(await solid(width, height).png().toBuffer())],
});

/** The text and the images that an element shows, in the form of `resultsById`. */
async function shownIn(view) {
  await view.scrollIntoViewIfNeeded();
  await expect.poll(() => view.locator(".placeholder").count()).toBe(0);
  const images = [];
  for (const download of await button(view, "Download").all()) {
    const [file] = await Promise.all([view.page().waitForEvent("download"), download.click()]);
    images.push(readFileSync(await file.path(), "base64"));
  }
  expect(await view.locator("img").count()).toBe(images.length);
  return { text: (await view.locator("pre, .notice").allTextContents()).join("\n"), images };
}

/** Each call's first view. */
async function firstViews(page) {
  await region(page, "The model saw").first().waitFor();
  const views = [];
  for (const view of await region(page, "The model saw").locator("> .sent").all()) {
    views.push(await shownIn(view));
  }
  return views;
}

const sentIn = (body) => [...resultsById(body).values()];

describe.each(SCREENS)("at %s width", (_, screen) => {
  const inspect = ({ url }, { id }) => open(`${url}/#/responses/${id}`, screen);

  test("the pane holds the very image and text that the server received", async () => {
    const { gateway, model } = await startWithTools([calling("look"), DONE], {
      look: () => picture(3000, 2000),
    });
    const page = await inspect(gateway, await gateway.create());
    expect(imagesIn(model.requests[1])).toHaveLength(1);
    expect(await firstViews(page)).toEqual(sentIn(model.requests[1]));

    const download = button(region(page, "The model saw"), "Download");
    const [file] = await Promise.all([page.waitForEvent("download"), download.click()]);
    expect(file.suggestedFilename()).toMatch(/^s-look-as-sent\.(png|jpe?g)$/);
  });

  test("an image that did not fit the window is not shown as seen", async () => {
    const { gateway, model } = await startWithTools([calling("look"), DONE], {
      look: () => picture(3000, 2000),
    }, { upstream: { contextWindow: 4096 } });
    const page = await inspect(gateway, await gateway.create());
    expect(imagesIn(model.requests[1])).toEqual([]);
    expect(await firstViews(page)).toEqual(sentIn(model.requests[1]));
    await shows(region(page, "Context"), /Cut\s+1 image was removed\.\s+Round 2/);
  });

  test("an image that the server refused is not shown as seen, and the retry is", async () => {
    const script = (body, at) =>
      imagesIn(body).length > 0
        ? refusal(400, "This model does not support image input.")
        : at === 0
        ? calling("look")
        : DONE;
    const { gateway, model } = await startWithTools(script, { look: () => picture(64, 64) });
    const page = await inspect(gateway, await gateway.create());
    expect(await firstViews(page)).toEqual(sentIn(model.requests.at(-1)));

    const calls = region(page, "Model calls");
    await shows(calls, /Round 2\s+m at local\s+1 retry\s+limit_images/);
    await calls.getByText("Round 2").click();
    await shows(calls, /does not support image input[^]*Accepted\.[^]*Adaptation limit_images: /);
    await shows(calls, /held 2 tools and 0 images\.\s+Offered:\s+s__look\s+read_tool_output/);
  });

  test("five large results show only the lines that were sent", async () => {
    const script = [calling(...upTo(5).map((n) => ["read", { n }])), DONE];
    const { gateway, model } = await startWithTools(script, {
      read: { ...READ_ONLY, run: ({ n }) => lines(450, n) },
    }, { upstream: { contextWindow: 4096 } });
    const page = await inspect(gateway, await gateway.create());
    expect(await firstViews(page)).toEqual(sentIn(model.requests[1]));
    await shows(region(page, "Context"), /5 tool results were shortened to /);
  });

  test("a result says from which round it was cleared, and shows what was left", async () => {
    let round = 0;
    const { gateway, answered } = await startStrict(
      () => round < 8 ? calling(["read", { n: round++ }]) : DONE,
      { tools: { read: ({ n }) => lines(70, n) } },
    );
    const page = await inspect(gateway, await gateway.create());
    const at = answered.findIndex((body) => sentIn(body)[0]?.text.startsWith("[Cleared"));
    const pane = region(page, "The model saw").first();
    expect(await shownIn(pane.locator("> .sent"))).toEqual(sentIn(answered[1])[0]);
    await pane.getByText(`From round ${at + 1}: cleared`).click();
    expect(await shownIn(pane.locator(".later .sent"))).toEqual(sentIn(answered[at])[0]);
  });

  test("a result that waited for an approval is shown in the turn that sent it", async () => {
    const tools = { look: () => "A heron", send: () => "Sent" };
    const { gateway, model } = await startWithTools([calling("look", "send"), DONE], tools, {
      server: { requireApproval: { always: { tool_names: ["send"] } } },
    });
    const first = await gateway.create({ tools: [mcpTool("s")] });
    const page = await inspect(gateway, first);
    await shows(region(page, "The model saw"), /Nothing yet\./);

    const [{ id }] = itemsOf(first, "mcp_approval_request");
    const second = await gateway.create({
      previous_response_id: first.id,
      tools: [mcpTool("s")],
      input: [{ type: "mcp_approval_response", approval_request_id: id, approve: true }],
    });
    await page.goto(`${gateway.url}/#/responses/${second.id}`);
    await region(page, "Model calls").getByText("1 earlier result").click();
    await shows(region(page, "Model calls"), /The result of s \/ look/);
    expect(await firstViews(page)).toEqual(sentIn(model.requests[1]));
  });

  test("a later turn shows the summary that it starts from, and what the input lost", async () => {
    const { gateway } = await startStrict(() => DONE, {
      summarize: () => ({ text: "In short." }),
      upstream: { vision: false },
    });
    const first = await gateway.create({
      input: [...chatOf(30), { role: "user", content: "So?" }],
    });
    const content = [
      {
        type: "input_image",
        image_url: `data:image/png;base64,${(await picture(8, 8)).content[0].data}`,
      },
      {
        type: "input_file",
        filename: "log.txt",
        file_data: `data:text/plain;base64,${btoa(lines(900))}`,
      },
    ];
    const input = [{ role: "user", content }];
    const page = await inspect(
      gateway,
      await gateway.create({ previous_response_id: first.id, input }),
    );
    await page.getByText("A summary from an earlier turn").click();
    await shows(
      region(page, "Context"),
      /Input changed[^]*In short\.\s+An image is not shown: this model cannot see images\.\s+log\.txt: Characters \d+ to \d+ of \d+ are left out\.\s+Round 1/,
    );
    await page.getByText("Input", { exact: true }).click();
    await shows(page.locator(".file"), /^log\.txt, 37\.7 KiB$/);
    await region(page, "Context").scrollIntoViewIfNeeded();
  });

  test("a retried request says that its call did not run again", async () => {
    const script = [calling("pay"), refusal(401, "No."), DONE];
    const { gateway, mcp } = await startWithTools(script, { pay: () => "Paid" });
    await gateway.refused();
    const page = await inspect(gateway, await gateway.create());
    await shows(region(page, "Timeline"), /s \/ pay[^]*Not run again/);
    await shows(region(page, "Output"), /Not run again[^]*An earlier request had already made/);
    expect(mcp.calls).toHaveLength(1);
  });

  test("a round shows the tools that a search has loaded", async () => {
    const script = [searching("create invoice"), using("create_invoice"), DONE];
    const { gateway } = await startWithMany(script);
    const page = await inspect(gateway, await gateway.create());
    const calls = region(page, "Model calls");
    await calls.getByText(/^\d+ tools? loaded$/).click();
    await shows(calls.getByRole("list", { name: "Loaded in this round" }), /big__create_invoice/);
    await shows(calls, /could search for \d+ more tools/);
  });

  test("the round that failed is marked, with each replica that it tried", async () => {
    const name = "create_or_update_pull_request_review_comment";
    const mcp = await startMcp({ [name]: () => "Posted" });
    const replicas = await startReplicas(
      2,
      (body) => resultsById(body).size > 0 ? refusal(401, "The key has expired.") : calling(name),
    );
    const gateway = await startGateway({
      upstreams: fleetOf(replicas),
      mcpServers: { s: { url: mcp.url, attach: true } },
    });
    const page = await inspect(gateway, (await gateway.stream()).response);
    await shows(region(page, "Timeline"), /Round 1\s+\d[^]*Round 2\s+Failed[^]*No answer/);
    const served = replicas.findIndex(({ requests }) => requests.length === 2);
    await shows(
      region(page, "Model calls"),
      new RegExp(`Round 1\\s+m at fleet, replica ${served}`),
    );
    await shows(
      page.getByRole("list", { name: "Requests" }),
      new RegExp(`replica ${served}: .*expired[^]*replica ${1 - served}: .*expired`),
    );
    await shows(region(page, "The model saw"), /Round 2 sent this, but no server accepted/);

    const isWhole = (one) =>
      one.scrollWidth <= one.clientWidth && one.getBoundingClientRect().right <= innerWidth;
    const names = await page.getByText(`s / ${name}`).all();
    expect(await Promise.all(names.map((one) => one.evaluate(isWhole)))).toEqual([true, true]);
    await region(page, "Timeline").scrollIntoViewIfNeeded();
  });
});

test("a response that is not stored shows what was sent, unless it is too large to keep", async () => {
  const script = (body) =>
    resultsById(body).size > 0 ? DONE : calling(...upTo(8).map((n) => ["read", { n }]));
  let length = 30;
  const { gateway, model } = await startWithTools(script, { read: ({ n }) => lines(length, n) }, {
    console: { recentResponses: 10, memory: "1MiB" },
  });
  const inspect = async (input) =>
    open(`${gateway.url}/#/responses/${(await gateway.create({ input, store: false })).id}`);
  expect(await firstViews(await inspect("Small"))).toEqual(sentIn(model.requests[1]));
  length = 600;
  await shows(region(await inspect("Large"), "The model saw").first(), /not known[^]*too large/);
});

test("a response that the first release stored does not claim to know what was sent", async () => {
  const { madeAt, rounds } = JSON.parse(readFileSync(`${FOLDER}v1.json`, "utf8"));
  const store = sqliteUrl();
  await loadDump(store, "v1");
  travel(madeAt - Date.now());
  const { gateway } = await startDumpGateway(store, () => DONE);
  const id = Object.keys(rounds).find((id) => rounds[id].some(({ calls }) => calls.length > 0));
  const page = await open(`${gateway.url}/#/responses/${id}`);
  await signIn(page, "key-of-alice");
  await shows(region(page, "Prepared for the model").first(), /did not record how much of it/);
  expect(await region(page, "The model saw").count()).toBe(0);
});
