import { expect, test } from "vitest";
import { ANN, apiKeys, BOB, itemsOf } from "../support/gateway.ts";
import { noise } from "../support/images.ts";
import { calling, DONE, imageBlock, startWithTools } from "../support/mcp.ts";

async function linkTo(block, config, request = {}) {
  const { gateway } = await startWithTools([calling("get"), DONE], {
    get: () => ({ content: [block] }),
  }, config);
  const { output } = itemsOf((await gateway.stream(request, ANN)).response, "mcp_call")[0];
  return { gateway, link: /\((\S+)\)$/.exec(output)[1] };
}

const blob = (text, mimeType) => ({
  type: "resource",
  resource: { uri: "u:1", mimeType, blob: btoa(text) },
});

test("serves the original from disk, labelled by its bytes", async () => {
  const original = await noise(600, 600).png().toBuffer();
  const { link } = await linkTo(imageBlock(original, "text/html"));
  const http = await fetch(link);
  expect(link).toMatch(/\/v1\/media\/media_[0-9a-f]{32}$/);
  expect(Object.fromEntries(http.headers)).toMatchObject({
    "content-type": "image/png",
    "content-length": String(original.length),
    "content-disposition": expect.stringMatching(/^inline; filename="media_\w+\.png"$/),
  });
  expect(Buffer.from(await http.arrayBuffer()).equals(original)).toBe(true);
});

test.each([
  ["<script>1</script>", "text/html", "text/html"],
  ["<svg onload='1'/>", "image/svg+xml", "image/svg+xml"],
  ["%PDF", "application/pdf\r\nx-injected: 1", "application/pdf"],
])("a browser is stopped from running %s", async (text, claimed, served) => {
  const http = await fetch((await linkTo(blob(text, claimed))).link);
  expect(Object.fromEntries(http.headers)).toMatchObject({
    "content-type": served,
    "content-disposition": expect.stringMatching(/^attachment/),
    "content-security-policy": "default-src 'none'; sandbox",
    "x-content-type-options": "nosniff",
  });
  expect(await http.text()).toBe(text);
});

test("another tenant gets the 404 of an id that does not exist", async () => {
  const { link, gateway } = await linkTo(blob("a", "audio/wav"), {
    apiKeys,
  });
  const statuses = [[link, ANN], [link, BOB], [
    `${gateway.url}/v1/media/..%2Fx`,
    ANN,
  ]]
    .map(async ([url, headers]) => (await fetch(url, { headers })).status);
  expect(await Promise.all(statuses)).toEqual([200, 404, 404]);
});

test("links start with publicUrl, and those of an unstored response expire with the spool", async () => {
  const { link, gateway } = await linkTo(blob("a", "audio/wav"), {
    publicUrl: "https://ai.example/sluice/",
    limits: { spoolAge: "1ms" },
  }, { store: false });
  expect(link).toMatch(/^https:\/\/ai\.example\/sluice\/v1\/media\//);
  await expect.poll(async () => (await fetch(link.replace(/.*sluice/, gateway.url))).status).toBe(
    404,
  );
});
