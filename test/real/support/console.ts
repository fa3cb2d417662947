import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { chromium } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { requireLoopbackOnly } from "./network.ts";

export const chromiumPath = () =>
  execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();

/** Chromium logs every HTTP error, and tests cause those on purpose. */
const EXPECTED = /^Failed to load resource/;

/**
 * Gives a function that opens the console. A test fails if the page throws, breaks its policy or
 * asks another origin for anything. `SLUICE_SCREENSHOTS` names a folder for each last screen.
 */
export function useBrowser() {
  let browser;
  beforeAll(async () => {
    requireLoopbackOnly();
    browser = await chromium.launch({ executablePath: chromiumPath() });
  });
  afterAll(() => browser.close());

  return async (url, options = {}) => {
    const page = await browser.newPage({
      viewport: { width: 1280, height: 940 },
      permissions: ["clipboard-read", "clipboard-write"],
      ...options,
    });
    const [problems, requested] = [[], []];
    page.on("pageerror", (error) => problems.push(error.message));
    page.on("console", (line) => EXPECTED.test(line.text()) || problems.push(line.text()));
    page.on("request", (request) => requested.push(request.url()));
    onTestFinished(async ({ task }) => {
      const folder = process.env.SLUICE_SCREENSHOTS;
      const { width } = page.viewportSize();
      const name = `${task.name.replace(/\W+/g, "_").slice(0, 60)}_${width}.png`;
      if (folder) await page.screenshot({ path: join(folder, name) });
      await page.context().close();
      expect(problems).toEqual([]);
      expect(requested.filter((one) => new URL(one).origin !== new URL(url).origin)).toEqual([]);
    });
    await page.goto(url);
    return Object.assign(page, { requested });
  };
}

/** The options of a page, for `describe.each`. */
export const SCREENS = [
  ["desktop", {}],
  ["phone", { viewport: { width: 375, height: 740 }, isMobile: true, hasTouch: true }],
];

export const button = (within, name) => within.getByRole("button", { name, exact: true });

export const link = (within, name) => within.getByRole("link", { name, exact: true });

export const region = (within, name) => within.getByRole("region", { name, exact: true });

/** Waits until the text that a user can see in an element matches. */
export const shows = (element, pattern) => expect.poll(() => element.innerText()).toMatch(pattern);

export const lastTurn = (page) => page.locator(".turn").last();

export async function say(page, text) {
  await page.getByPlaceholder("Send a message").fill(text);
  await page.keyboard.press("Enter");
}

export async function signIn(page, key) {
  await page.getByLabel("API key").fill(key);
  await page.keyboard.press("Enter");
}
