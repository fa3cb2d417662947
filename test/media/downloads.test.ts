import { expect, test } from "vitest";
import { extensionOf } from "../../src/services/media/extension.ts";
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

test("a media link stops working once the last response that needs it is deleted", async () => {
  const picture = await noise(400, 400).png().toBuffer();
  const { gateway } = await startWithTools([calling("get"), DONE, DONE], {
    get: () => ({ content: [imageBlock(picture)] }),
  });
  const first = await gateway.create();
  const second = await gateway.create({ previous_response_id: first.id });
  const [, link] = /\((\S+)\)$/.exec(itemsOf(first, "mcp_call")[0].output);
  const afterDeleting = async ({ id }) => {
    await fetch(`${gateway.url}/v1/responses/${id}`, { method: "DELETE" });
    return fetch(link);
  };
  expect(Buffer.from(await (await afterDeleting(first)).arrayBuffer()).equals(picture)).toBe(true);
  expect((await afterDeleting(second)).status).toBe(404);
});

// An update of the MIME library must not change the name of a download.
test.each(Object.entries({
  "application/gzip": "gz",
  "application/json": "json",
  "application/pdf": "pdf",
  "application/xml": "xml",
  "application/zip": "zip",
  "audio/aac": "aac",
  "audio/flac": "flac",
  "audio/mp4": "m4a",
  "audio/mpeg": "mp3",
  "audio/ogg": "ogg",
  "audio/wav": "wav",
  "audio/webm": "weba",
  "audio/x-wav": "wav",
  "image/avif": "avif",
  "image/bmp": "bmp",
  "image/gif": "gif",
  "image/heic": "heic",
  "image/jpeg": "jpg",
  "image/png": "png",
  "image/svg+xml": "svg",
  "image/tiff": "tiff",
  "image/webp": "webp",
  "text/csv": "csv",
  "text/html": "html",
  "text/markdown": "md",
  "text/plain": "txt",
  "video/mp4": "mp4",
  "video/webm": "webm",
}))("%s has the extension %s", (mimeType, extension) => {
  expect(extensionOf(mimeType)).toBe(extension);
});

test.each([
  "application/java-archive",
  "application/msix",
  "application/msword",
  "application/x-msdownload",
  "application/x-sh",
  "text/javascript",
])("a tool cannot get a runnable extension by choosing %s", (mimeType) => {
  expect(extensionOf(mimeType)).toBe("bin");
});
