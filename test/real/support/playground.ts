import { expect } from "vitest";
import { chunk, sse } from "../../support/model.ts";
import { lastTurn, say, shows } from "./console.ts";

export const box = (page) => page.getByRole("textbox", { name: "Message", exact: true });

export const turns = (page) => page.locator(".turn");

export const transcript = (page) => page.locator(".transcript");

export const asking = (page) => page.getByLabel("Ask before each call");

/** Chooses files, given as names and contents. No type is declared, since only bytes count. */
export const attach = (page, files) =>
  page.locator("input[type=file]").setInputFiles(
    Object.entries(files).map(([name, content]) => ({
      name,
      mimeType: "application/octet-stream",
      buffer: Buffer.from(content),
    })),
  );

/** Sends a message, and waits until its answer is whole and has been read from the store. */
export async function chat(page, text) {
  await say(page, text);
  await shows(lastTurn(page), new RegExp(`${text}[^]*Completed[^]*round`));
}

/** Does something in the settings, which a phone shows only on request. */
export async function inSettings(page, work) {
  await box(page).waitFor();
  const toggle = page.getByRole("button", { name: /^Settings/ });
  const isFolded = await toggle.isVisible();
  if (isFolded) await toggle.click();
  await work();
  if (isFolded && await toggle.getAttribute("aria-expanded") === "true") await toggle.click();
}

export async function addServer(page, label, url) {
  if (!await page.getByLabel("Label").isVisible()) await page.getByText("Add one by URL").click();
  await page.getByLabel("Label").fill(label);
  await page.getByLabel("URL").fill(url);
  await page.keyboard.press("Enter");
}

export const hasFocus = (element) =>
  expect.poll(() => element.evaluate((one) => one === document.activeElement)).toBe(true);

/** After an action the focus is in the text box, unless that would bring up a phone's keyboard. */
export const focusRests = (page, screen) =>
  hasFocus(screen.hasTouch ? transcript(page) : box(page));

/** Waits until all of an element is on the screen, with nothing cut off or in front of it. */
export const isInSight = (element) =>
  expect.poll(() =>
    element.evaluate((one) => {
      const { left, top, right, bottom } = one.getBoundingClientRect();
      const middle = (left + right) / 2;
      return left >= 0 && right <= innerWidth && one.scrollWidth <= one.clientWidth + 1 &&
        [top + 2, bottom - 2].every((y) => one.contains(document.elementFromPoint(middle, y)));
    })
  ).toBe(true);

/** The texts of the messages in a request to the model. */
export const textsIn = ({ messages }) => messages.map(({ content }) => content).filter(Boolean);

/** A model's turn that breaks off after some text. */
export const breakingOff = (content) => (response) =>
  response.write(sse(chunk({ content })), () => response.destroy());

export const savedText = (page) =>
  page.evaluate(() => JSON.stringify([sessionStorage, localStorage]));
