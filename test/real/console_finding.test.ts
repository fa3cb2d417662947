// An operator looks for a response in the Responses view.
import { connect, createServer } from "node:net";
import { describe, expect, onTestFinished, test } from "vitest";
import { range } from "../store/support.ts";
import { chatOf, user } from "../support/chat.ts";
import { startWithModel } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { inspectorOf, keeping } from "../support/inspector.ts";
import { latch } from "../support/loopback.ts";
import { calling, DONE, imageBlock, startWithTools } from "../support/mcp.ts";
import { chunk, refusal, sse } from "../support/model.ts";
import { button, link, region, SCREENS, shows, useBrowser } from "./support/console.ts";

const open = useBrowser();

const BROKEN = refusal(500, "CUDA error: out of memory.");

const detail = (page) => page.getByRole("article", { name: "Response" });
const list = (page) => page.getByRole("navigation", { name: "Responses" });
const entry = (page, name) => list(page).getByRole("link", { name });
const focused = (page) => page.locator(":focus");

const listsTitles = (page, titles) =>
  expect.poll(() => list(page).locator("li a > :first-child").allInnerTexts()).toEqual(titles);

/** Passes connections on to a gateway, except between `cut` and `mend`. */
async function startRelay(gateway) {
  const sockets = new Set();
  let isCut = false;
  const server = createServer((near) => {
    if (isCut) return near.destroy();
    const far = connect(new URL(gateway.url).port, "127.0.0.1");
    for (const socket of [near, far]) sockets.add(socket.on("error", () => undefined));
    near.pipe(far).pipe(near);
  });
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  const cut = () => {
    isCut = true;
    for (const socket of sockets) socket.destroy();
  };
  onTestFinished(() => (cut(), void server.close()));
  return { url: `http://127.0.0.1:${server.address().port}`, cut, mend: () => isCut = false };
}

describe.each(SCREENS)("on a %s", (name, screen) => {
  const isPhone = name === "phone";
  const openAt = ({ url }, path = "") => open(`${url}/#/responses${path}`, screen);

  test("a request that failed at once is listed, with its cause at the top", async () => {
    const { gateway } = await startWithModel(() => BROKEN);
    await gateway.refused({ input: "Summarise the quarterly report" });
    const page = await openAt(gateway);
    await entry(page, /quarterly report\s*Failed/).click();
    const alert = detail(page).getByRole("alert");
    await shows(alert, /^Round 1 failed[^]*CUDA error: out of memory/);
    const { y, height } = await alert.boundingBox();
    expect(y + height).toBeLessThan(page.viewportSize().height / 2);
    await expect.poll(() => page.title()).toBe("Summarise the quarterly report · Sluice");
    await page.getByText("Input", { exact: true }).click();
    await shows(detail(page), /USER\s+Summarise the quarterly report/);
  });

  test("a later failure names its round, and the response can be continued", async () => {
    const script = (_, position) => position < 2 ? calling(["look", { position }]) : BROKEN;
    const { gateway } = await startWithTools(script, { look: () => "A heron" });
    const { response } = await gateway.stream({ input: "Which bird?" });
    const page = await openAt(gateway, `/${response.id}`);
    await shows(
      detail(page).getByRole("alert"),
      /^Round 3 failed\s+upstream_error\s+Upstream .*CUDA/,
    );
    expect(await link(page, "Continue in the playground").getAttribute("href"))
      .toBe(`#/playground/${response.id}`);
  });

  test("an empty list says how to see what is not stored", async () => {
    const { gateway } = await startWithModel(() => DONE);
    await chatOf(gateway).create();
    await shows(list(await openAt(gateway)), /Nothing here[^]*console:\s+recentResponses: 200/);
  });

  test("a chat that is not stored is inspected like any other, and deleted", async () => {
    const png = await solid(3000, 600).png().toBuffer();
    const { gateway } = await startWithTools([DONE, calling("look"), DONE, DONE], {
      look: () => ({ content: [imageBlock(png)] }),
    }, keeping());
    await gateway.create({ input: "Before" });
    const earlier = range(24).map((i) => user(`Earlier ${i}.`));
    await chatOf(gateway).create({ messages: [...earlier, user("Look at the pond")] });
    await gateway.create({ input: "After" });
    const page = await openAt(gateway);
    await entry(page, /Look at the pond.*Chat\s*Not stored/).click();
    await shows(detail(page), /Completed\s+Chat\s+Not stored[^]*2 rounds/);
    expect(await link(page, "Continue in the playground").count()).toBe(0);
    await region(page, "The tool returned").scrollIntoViewIfNeeded();
    await shows(region(page, "The tool returned"), /3000×600/);
    await region(page, "The model saw").scrollIntoViewIfNeeded();
    await shows(region(page, "The model saw"), /2000×400/);

    await page.getByText("Input", { exact: true }).click();
    await button(page, "Show earlier items").click();
    await shows(focused(page), /^USER\s+Earlier 0\.[^]*Earlier 4\.$/);

    page.once("dialog", (dialog) => dialog.accept());
    await button(page, "Delete").click();
    await listsTitles(page, ["After", "Before"]);
    await shows(focused(page), /^Before/);
  });

  test("the filters, search and selection survive a reload, Back and a shared link", async () => {
    const script = ({ messages }) => messages[0].content.includes("crash") ? BROKEN : DONE;
    const { gateway } = await startWithModel(script, keeping());
    const all = ["Été: 100% & a crash", "Another crash", "Été went well", "Small crash"];
    for (const input of all) {
      await gateway.post({ input, model: input.startsWith("Small") ? "small" : "large" });
    }
    await chatOf(gateway).post({ model: "small", messages: [user("A chat's crash")] });
    const page = await openAt(gateway);
    const search = (within) => within.getByRole("searchbox");
    await page.getByLabel("Filter by status").selectOption("Failed");
    await listsTitles(page, ["A chat's crash", all[3], all[1], all[0]]);
    await page.getByLabel("Filter by model").selectOption("large");
    await listsTitles(page, [all[1], all[0]]);
    await search(page).fill("éTÉ");
    await listsTitles(page, [all[0]]);
    await page.keyboard.type(" 100% &");
    await expect.poll(() => page.url()).toContain("100%25+%26");
    await entry(page, /100%/).click();
    await shows(focused(page), /^Été: 100%/);

    const shared = await open(page.url());
    await shows(detail(shared).locator("h1"), all[0]);
    await listsTitles(shared, [all[0]]);
    expect(await search(shared).inputValue()).toBe("éTÉ 100% &");

    await page.reload();
    await shows(focused(page), all[0]);
    await (isPhone ? link(page, "All responses").click() : page.goBack());
    await shows(focused(page), /^Été: 100%[^]*Failed/);
    await expect.poll(() => page.title()).toBe("Responses · Sluice");
    await search(page).fill("nowhere");
    await link(page, "Clear the filters").click();
    await shows(focused(page), /^A chat's crash/);
    expect(await search(page).inputValue()).toBe("");
    await page.goBack();
    await shows(list(page), /No response matches/);
    expect(await page.getByLabel("Filter by model").inputValue()).toBe("large");
    await page.goForward();
    await listsTitles(page, ["A chat's crash", ...all.toReversed()]);
  });

  test("a page of the list is in the URL, and takes the focus", async () => {
    const { gateway } = await startWithModel(() => DONE);
    for (const i of range(32)) await gateway.create({ input: `Ask ${i}.` });
    const page = await openAt(gateway);
    await button(page, "Older").click();
    await shows(focused(page), /^Ask 1\./);
    await page.reload();
    await shows(list(page), /Ask 0\.[^]*Page 2/);
    await button(page, "Newer").click();
    await shows(focused(page), /^Ask 31\./);
    await page.goBack();
    await listsTitles(page, ["Ask 1.", "Ask 0."]);
  });

  test("live following goes on after a dropped connection, with each word once", async () => {
    const [second, third] = [latch(), latch()];
    const turn = async (response) => {
      response.writeHead(200).write(sse(chunk({ content: "One" })));
      response.write(sse(chunk({ content: await second.opened })));
      response.write(sse(chunk({ content: await third.opened })));
    };
    const { gateway } = await startWithModel([turn]);
    const response = await gateway.create({ background: true, input: "Count slowly" });
    const relay = await startRelay(gateway);
    const page = await openAt(relay, `/${response.id}`);
    const output = region(page, "Output");
    await shows(output, /^Output\s+One\s*$/);

    relay.cut();
    await shows(detail(page), /Reconnecting[^]*One/);
    second.open(" two");
    relay.mend();
    await shows(output, /^Output\s+One two\s*$/);
    third.open(" three");
    await shows(detail(page), /still running[^]*One two three/);
    const starts = page.requested.flatMap((url) => /starting_after=(.*)/.exec(url)?.[1] ?? []);
    expect(starts.filter((start) => start === "-1")).toHaveLength(1);

    await button(page, "Cancel").click();
    await shows(detail(page), /Cancelled[^]*One two three/);
    await shows(focused(page), /^Count slowly$/);
    expect((await inspectorOf(gateway).inspect(response)).response.status).toBe("cancelled");
  });
});
