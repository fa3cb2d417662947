import { describe, expect, test } from "vitest";
import { startWithModel } from "../support/gateway.ts";
import { latch } from "../support/loopback.ts";
import { calling, DONE, startMcp, startWithTools } from "../support/mcp.ts";
import { heldTurn, refusal, resultsIn, toolNamesIn } from "../support/model.ts";
import { button, lastTurn, say, SCREENS, shows, useBrowser } from "./support/console.ts";
import {
  addServer,
  asking,
  box,
  breakingOff,
  chat,
  focusRests,
  hasFocus,
  inSettings,
  isInSight,
  textsIn,
  transcript,
  turns,
} from "./support/playground.ts";

const open = useBrowser();

const pay = () => "Paid.";

describe.each(SCREENS)("on a %s", (_, screen) => {
  test("a refused message stays, says what to do, and can be edited beside a draft", async () => {
    const { gateway, model } = await startWithModel([refusal(404, "No such model."), DONE, DONE]);
    const page = await open(gateway.url, screen);
    await say(page, "Helo");
    await shows(page.getByRole("alert"), /No such model[^]*Choose another model under Settings/);
    await isInSight(page.getByRole("alert"));
    await chat(page, "Another");
    await page.reload();
    await shows(turns(page).first(), /Helo[^]*No such model[^]*went on without this/);

    await box(page).fill("A draft");
    await button(page, "Edit").click();
    await hasFocus(box(page));
    expect(await box(page).inputValue()).toBe("Helo");
    await button(page, "Cancel").click();
    await focusRests(page, screen);
    await button(page, "Edit").click();
    await chat(page, "Hello");
    expect(await box(page).inputValue()).toBe("A draft");
    expect(textsIn(model.requests[2])).toEqual(["Another", "Done.", "Hello"]);
    expect(await turns(page).count()).toBe(2);
  });

  test("an answer that broke off or was stopped is replaced by the next try", async () => {
    const { gateway, model } = await startWithModel(
      [breakingOff("Some"), heldTurn("Half", "").turn, DONE],
    );
    const page = await open(gateway.url, screen);
    await say(page, "Tell me");
    await shows(lastTurn(page), /Some[^]*Check the model server under Status[^]*Failed/);
    await isInSight(page.getByRole("alert"));
    await button(page, "Try again").click();
    await focusRests(page, screen);
    await shows(lastTurn(page), /Half/);
    await button(page, "Stop").click();
    await focusRests(page, screen);
    await button(page, "Edit").click();
    await chat(page, "Tell me more");
    expect(model.requests.map(textsIn)).toEqual([["Tell me"], ["Tell me"], ["Tell me more"]]);
    expect(await turns(page).count()).toBe(1);
  });

  test("trying again runs no tool twice, and editing warns that it might", async () => {
    const { gateway, model, mcp } = await startWithTools(
      [calling("pay"), breakingOff("I ha"), DONE],
      { pay },
    );
    const page = await open(gateway.url, screen);
    await say(page, "Pay");
    await shows(lastTurn(page), /failed\s+The connection[^]*Failed[^]*Already called: s \/ pay/);
    await button(page, "Edit").click();
    await isInSight(page.getByText("already called s / pay, which may then run again"));
    await button(page, "Cancel").click();
    // With another body, the gateway would not know the same message for a retry.
    await inSettings(page, () => page.getByLabel("Instructions").fill("Be brief."));
    await button(page, "Try again").click();
    await shows(lastTurn(page), /Done\.\s+Completed/);
    expect(mcp.calls).toHaveLength(1);
    expect(textsIn(model.requests[2]).slice(0, 3)).toEqual(["Be brief.", "Pay", "Paid."]);
  });

  test("a double click on Send, Stop or Approve does one thing", async () => {
    const held = heldTurn("Half", " and half.");
    const { gateway, model, mcp } = await startWithTools(
      [held.turn, heldTurn("More", "").turn, calling(["pay", { sum: 1 }], ["pay", { sum: 2 }])],
      { pay },
      { server: { requireApproval: "always" } },
    );
    const page = await open(gateway.url, screen);
    await box(page).fill("Go");
    await button(page, "Send").dblclick({ delay: 60 });
    await shows(lastTurn(page), /Half\s+Running/);
    await hasFocus(box(page));
    held.release();
    await shows(lastTurn(page), /Half and half\.\s+Completed/);
    expect(model.requests).toHaveLength(1);

    await say(page, "Go on");
    await shows(lastTurn(page), /More/);
    await button(page, "Stop").dblclick({ delay: 60 });
    await say(page, "Pay");
    await button(page, "Approve").first().dblclick({ delay: 60 });
    await shows(lastTurn(page), /Approved[^]*Approve\s+Deny/);
    expect(await turns(page).count()).toBe(3);
    expect(mcp.calls).toEqual([]);
  });

  test("unticking a server with approvals pending blocks nothing", async () => {
    const { gateway, model, mcp } = await startWithTools(
      [calling("pay"), DONE, calling(["pay", { sum: 1 }], ["pay", { sum: 2 }]), DONE],
      { pay },
      { server: { attach: false } },
    );
    const page = await open(gateway.url, screen);
    const server = page.getByRole("checkbox", { name: "s", exact: true });
    await inSettings(page, () => server.check());
    await say(page, "Pay");
    await shows(lastTurn(page), /Waiting for you/);
    await inSettings(page, () => server.uncheck());
    await shows(lastTurn(page), /Approving ticks s again/);
    await button(page, "Approve").click();
    await shows(lastTurn(page), /Done\.\s+Completed/);

    await say(page, "Pay two");
    await button(page, "Approve").first().click();
    await hasFocus(page.locator(".answer").last());
    await inSettings(page, () => server.uncheck());
    await chat(page, "Never mind");
    await shows(turns(page).nth(2), /Denied[^]*Not answered/);
    expect(mcp.calls).toHaveLength(1);
    expect(toolNamesIn(model.requests[3])).not.toContain("s__pay");
  });

  test("a server added by URL is shown with its long names whole, and can be removed", async () => {
    const label = "accounts_payable_of_the_northern_subsidiary";
    const name = "transfer_the_whole_balance";
    const extra = await startMcp({ [name]: pay });
    const callIt = (body) => ({
      calls: [{ name: toolNamesIn(body).find((one) => one.startsWith("accounts")), arguments: {} }],
    });
    const { gateway, model } = await startWithTools(
      (body, position) => position === 0 ? callIt(body) : DONE,
      {},
      { allowNet: [extra.host] },
    );
    const page = await open(gateway.url, screen);
    await inSettings(page, async () => {
      await addServer(page, "s", extra.url);
      await shows(page.getByRole("alert"), "The label s is taken");
      await addServer(page, label, extra.url);
      await page.getByText(extra.url).scrollIntoViewIfNeeded();
      await isInSight(page.getByText(extra.url));
      await isInSight(page.getByText(label, { exact: true }));
    });
    await say(page, "Pay");
    await isInSight(page.getByText(`${label} / ${name}`));

    await inSettings(page, () => addServer(page, label, `${extra.url}?moved`));
    await button(page, "Approve").click();
    await shows(page.getByRole("alert"), /another address[^]*Deny the call/);
    await inSettings(page, async () => {
      await button(page, `Remove ${label}`).click();
      await hasFocus(page.locator("summary", { hasText: "Add one by URL" }));
    });
    expect(await button(page, "Approve").isDisabled()).toBe(true);
    await button(page, "Deny").click();
    await shows(lastTurn(page), /Done\.\s+Completed/);
    expect(await turns(page).count()).toBe(2);
    expect(resultsIn(model.requests[1]).join()).toMatch(/denied/);
    expect(extra.calls).toEqual([]);
  });

  test("a missing model and a stopped gateway are explained in plain sight", async () => {
    const { gateway } = await startWithModel([], { models: [] });
    const page = await open(gateway.url, screen);
    await shows(page.getByRole("alert"), /No model is listed.*type a model's name under Settings/);
    await isInSight(page.getByRole("alert"));
    await inSettings(page, () => page.getByPlaceholder("The model's name").fill("m"));
    await gateway.stop();
    await say(page, "Hello");
    await shows(lastTurn(page), /Hello\s+Sluice cannot be reached[^]*Try again/);
    await isInSight(page.getByRole("alert"));
  });
});

test("a call that was stopped half-way is not made again by trying again", async () => {
  const tool = latch();
  const { gateway, model, mcp } = await startWithTools([calling("pay"), DONE], {
    pay: () => tool.opened.then(pay),
  });
  const page = await open(gateway.url);
  await say(page, "Pay");
  await expect.poll(() => mcp.calls).toHaveLength(1);
  await button(page, "Stop").click();
  await button(page, "Try again").click();
  await shows(lastTurn(page), /Done\.\s+Completed/);
  tool.open();
  expect(mcp.calls).toHaveLength(1);
  expect(resultsIn(model.requests[1]).join()).toMatch(/unknown|may have/);
});

test("an approved call whose answer failed is not run again", async () => {
  const { gateway, model, mcp } = await startWithTools(
    [calling("pay"), refusal(404, "No such model."), DONE],
    { pay },
  );
  const page = await open(gateway.url);
  await asking(page).check();
  await say(page, "Pay");
  await button(page, "Approve").click();
  await shows(lastTurn(page), /Failed[^]*Already called: s \/ pay/);
  await button(page, "Try again").click();
  await shows(lastTurn(page), /Done\.\s+Completed/);
  await shows(transcript(page), /Approved/);
  expect(mcp.calls).toHaveLength(1);
  expect(resultsIn(model.requests[2])).toEqual(["Paid."]);
});
