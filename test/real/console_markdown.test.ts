import { describe, expect, test } from "vitest";
import { startWithModel } from "../support/gateway.ts";
import { latch } from "../support/loopback.ts";
import { chunk, sse } from "../support/model.ts";
import { button, lastTurn, link, say, SCREENS, shows, useBrowser } from "./support/console.ts";

const open = useBrowser();

const CODE = `def area(r):\n\treturn 3.14 * r ** 2  # <b>&amp;</b> ${"wide ".repeat(40)}`;

const ANSWER = `# Circles

A circle is **round**, *not* ~~square~~: see \`area()\` in main.py. Fish &amp; chips &copy; &#x263A; \\*.
A second line.

| Shape | Corners | Circumference | Characteristics | Recommendation |
| :---- | ------: | ------------- | --------------- | -------------- |
| Circle | 0 | 2πr | Round | Wheels |

3. Measure
   - the radius
4. Multiply

> Mind the units.

\`\`\`python
${CODE}
\`\`\``;

const UNSAFE = [
  "<img src=x onerror=alert(1)> <b>bold</b>",
  "<script>document.title = 'ran'</script>",
  "![A chart](https://pictures.example/a.png?secret=1)",
  "[![A badge](https://pictures.example/b.png)](https://docs.example/b)",
  "[Docs](https://docs.example/a 'Trust me') and https://docs.example/c",
  "[one](javascript:alert(1)) [two](JaVa&#83;cript:alert(1)) [three](data:text/html,x)",
  "[four](/v1/models) [five](//docs.example) <vscode://open> ![six](data:image/png;base64,AAAA)",
];

/** A turn that streams each list of deltas, and waits for `next` between them. */
function pausedTurn(...parts) {
  const pauses = parts.map(() => latch());
  const turn = async (response) => {
    response.writeHead(200);
    for (const [i, deltas] of parts.entries()) {
      response.write(deltas.map((content) => sse(chunk({ content }))).join(""));
      await pauses[i].opened;
    }
    response.end(sse(chunk({}, "stop"), "[DONE]"));
  };
  let at = 0;
  return { turn, next: () => pauses[at++].open() };
}

const answerOf = (page) => lastTurn(page).locator(".markdown").last();

const sidewaysScroll = (locator) => locator.evaluate((one) => one.scrollWidth - one.clientWidth);

test("the page credits each library in its script", async () => {
  const { gateway } = await startWithModel([]);
  const html = await (await fetch(gateway.url)).text();
  for (const name of ["preact", "eventsource-parser", "markdown-it", "entities", "punycode.js"]) {
    expect(html).toMatch(new RegExp(`/\\*! ${name} \\([\\w-]+\\)[^*]+Copyright`));
  }
});

describe.each(SCREENS)("on a %s", (_, screen) => {
  const chat = async (script, options) => {
    const { gateway } = await startWithModel(script);
    const page = await open(gateway.url, { ...screen, ...options });
    await say(page, "Explain *this*");
    return page;
  };

  test.each(["light", "dark"])("in the %s, an answer is formatted", async (colorScheme) => {
    const page = await chat([{ reasoning: "First, **think**.", text: ANSWER }], { colorScheme });
    await shows(lastTurn(page), /^Explain \*this\*[^]*Completed/);
    const answer = answerOf(page);
    const texts = (selector) => answer.locator(selector).allInnerTexts();
    expect(await lastTurn(page).locator(".thought strong").innerText()).toBe("think");
    expect(await texts("h3, strong, em, s, p > code, blockquote"))
      .toEqual(["Circles", "round", "not", "square", "area()", "Mind the units."]);
    expect((await texts("p"))[0]).toMatch(/main\.py\. Fish & chips © ☺ \*\.\nA second line\.$/);
    expect(await texts("a")).toEqual([]);
    expect(await texts("td")).toEqual(["Circle", "0", "2πr", "Round", "Wheels"]);
    expect(await answer.locator("td").nth(1).evaluate((td) => getComputedStyle(td).textAlign))
      .toBe("right");
    expect(await texts("ol[start='3'] > li > ul > li")).toEqual(["the radius"]);

    await button(answer, "Copy code").click();
    await shows(answer.locator(":focus"), /Copied/);
    expect(await page.evaluate(() => navigator.clipboard.readText())).toBe(CODE);
    expect(await sidewaysScroll(answer.locator("pre"))).toBeGreaterThan(0);
    expect(await sidewaysScroll(page.locator(".transcript"))).toBe(0);
  });

  test("HTML stays text, no image is fetched, and only web links are made", async () => {
    const page = await chat([{ text: UNSAFE.join("\n\n") }]);
    await shows(lastTurn(page), /Completed/);
    const answer = answerOf(page);
    const paragraphs = await answer.locator("p").allInnerTexts();
    expect(paragraphs.slice(0, 2)).toEqual(UNSAFE.slice(0, 2));
    expect(paragraphs.at(-1)).toBe(UNSAFE.at(-1));
    expect(await answer.locator(":not(p, a)").count()).toBe(0);
    const links = await answer.locator("a").evaluateAll((all) =>
      all.map(({ text, href, title, target, rel }) => [text, href, title === href, target, rel])
    );
    expect(links).toEqual([
      ["Image: A chart", "https://pictures.example/a.png?secret=1"],
      ["Image: A badge", "https://docs.example/b"],
      ["Docs", "https://docs.example/a"],
      ["https://docs.example/c", "https://docs.example/c"],
    ].map((one) => [...one, true, "_blank", "noreferrer"]));
    await link(page, "Inspect").click();
    await link(page.locator(".inspector"), "Image: A chart").waitFor();
  });

  test("an unfinished answer is formatted, and what is shown stays in place", async () => {
    const { turn, next } = pausedTurn(["Steps:\n-"], [" one\n\n```sh\nls -l\n`"], [
      "``\nEnd\n\n**",
    ]);
    const page = await chat([turn]);
    await shows(answerOf(page).locator("> p"), /^Steps:$/);
    next();
    await shows(answerOf(page).locator("pre"), /^ls -l$/);
    await answerOf(page).locator("pre").focus();
    next();
    await shows(answerOf(page), /End$/);
    expect(await page.evaluate(() => document.activeElement.textContent)).toBe("ls -l");
    next();
    await shows(answerOf(page), /End\s+\*\*$/);
  });

  test("a long answer is redrawn far less often than its deltas come", async () => {
    const rows = Array.from(
      { length: 1500 },
      (_, i) => `| **Row** ${i} | \`${"x".repeat(40)}\` |\n`,
    );
    let stream;
    const page = await chat([(response) => {
      stream = response.writeHead(200);
      stream.write(sse(chunk({ content: `| A | B |\n| - | - |\n${rows.join("")}\nEnd` })));
    }]);
    await shows(answerOf(page).locator("> p"), /^End$/);
    const redraws = await answerOf(page).evaluateHandle((answer) => {
      const counter = { count: 0, since: performance.now() };
      new MutationObserver(() => counter.count++)
        .observe(answer, { subtree: true, childList: true, characterData: true });
      return counter;
    });
    for (let i = 0; i < 60; i++) {
      stream.write(sse(chunk({ content: ` ${i}` })));
      await page.evaluate(() => new Promise(requestAnimationFrame));
    }
    stream.end(sse(chunk({}, "stop"), "[DONE]"));
    await shows(answerOf(page).locator("> p"), /^End 0 1 .* 59$/);
    // A slow machine takes longer, and is allowed more: two a second, and the first and the last.
    const { count, seconds } = await redraws.evaluate(({ count, since }) => ({
      count,
      seconds: (performance.now() - since) / 1000,
    }));
    expect(count).toBeLessThanOrEqual(2 * seconds + 3);
    expect(await answerOf(page).locator("tbody tr").count()).toBe(1500);
  });

  test("odd text is shown whole", async () => {
    const texts = [
      `${">".repeat(5000)} deep`,
      `${"- ".repeat(5000)}deep\n\nAfter`,
      `${"*".repeat(10_000)}a${"*".repeat(10_000)}`,
      "[".repeat(20_000),
      "![a](".repeat(4000),
      "*a ".repeat(5000).trim(),
      "**long** ".repeat(25_000).trim(),
    ];
    const page = await chat([{ text: "Ready" }, ...texts.map((text) => ({ text }))]);
    await shows(lastTurn(page), /Ready\s+Completed/);
    for (const [i, text] of texts.entries()) {
      await say(page, "More");
      const turn = page.locator(".turn").nth(i + 1);
      await shows(turn.locator("footer"), /Completed/);
      expect((await turn.textContent()).includes(text), text.slice(0, 10)).toBe(true);
    }
    expect(await sidewaysScroll(page.locator(".transcript"))).toBe(0);
  });
});
