import { once } from "node:events";
import { gzipSync } from "node:zlib";
import { Duration, Effect, Either, Fiber, TestClock, TestContext, Tracer } from "effect";
import iconv from "iconv-lite";
import sharp from "sharp";
import { describe, expect, onTestFinished, test } from "vitest";
import { SLICE } from "../../src/domain/slices.ts";
import { withNewAccount } from "../../src/services/admission/in_flight.ts";
import { DocumentReader } from "../../src/services/media/documents/document_reader.ts";
import { pdfOf, textOperators } from "../support/pdfs.ts";

const LIMITS = { fileSize: 2 ** 25, pdfPages: 2000, pdfTime: Duration.minutes(5) };

/** A new reader, with the names of the spans that it has started and the threads. */
function makeReader() {
  const reader = Effect.runSync(Effect.provide(DocumentReader, DocumentReader.layer));
  const [spans, threads] = [[], []];
  const onWorker = (worker) => threads.push(worker);
  process.on("worker", onWorker);
  onTestFinished(() => void process.off("worker", onWorker));
  const native = Effect.runSync(Effect.tracer);
  const traced = Effect.withTracer(Tracer.make({
    span: (name, ...rest) => (spans.push(name), native.span(name, ...rest)),
    context: (run) => run(),
  }));
  const reading = (bytes, limits = {}) =>
    traced(reader.read(Buffer.from(bytes), { ...LIMITS, ...limits }));
  const drawing = (bytes, pages, maxEdge = 2000, limits = {}) =>
    traced(reader.draw(bytes, pages, maxEdge, { ...LIMITS, ...limits }));
  return {
    spans,
    threads,
    running: () => threads.filter(({ threadId }) => threadId !== -1).length,
    reading,
    drawing,
    read: (...args) => Effect.runPromise(reading(...args)),
    draw: (...args) => Effect.runPromise(drawing(...args)),
  };
}

const read = (bytes, limits?) => makeReader().read(bytes, limits);
const textFile = (text) => ({ _tag: "Text", text });
const pdfWith = (...texts) => ({
  _tag: "Pdf",
  pages: texts.map((text) => ({ text, needsPicture: false })),
});
const overLimit = (reason) => ({ _tag: "Unreadable", reason, isOverLimit: true });
const latin1 = (text) => Buffer.from(text, "latin1");

/** Each fill covers the page, so drawing them all would take many minutes. */
const endless = (name = "") =>
  pdfOf([name, { content: "0 0 m 612 9 l 600 792 l 9 780 l f\n".repeat(100_000) }]);

test.each([0, 90, 180, 270])(
  "a page that is displayed at %i degrees has its lines in order",
  async (degrees) => {
    const lines = ["One", "Two", "Three"];
    const drawn = lines.map((line, at) => `BT /F1 12 Tf 56 ${740 - 20 * at} Td (${line}) Tj ET`);
    const upright = { content: drawn.join("\n"), entries: `/Rotate ${degrees}` };
    const sideways = { ...upright, content: `0 1 -1 0 780 0 cm ${upright.content}` };
    expect(await read(pdfOf([upright, sideways]))).toEqual(
      pdfWith(lines.join("\n"), lines.join("\n")),
    );
  },
);

describe("text", () => {
  const WESTERN = "name;note\nJosé;“It’s 5 € – très cher”\nRenée;São Paulo\n";
  const JAPANESE = "名前,住所\n山田太郎,東京都①\n";

  test.each([
    ["utf-8", false, WESTERN + JAPANESE],
    ["utf-8", true, WESTERN + JAPANESE],
    ["utf-16le", true, JAPANESE],
    ["utf-16be", true, JAPANESE],
    ["utf-16le", false, "name,city\nAnn,Oslo\n"],
    ["utf-16be", false, WESTERN],
    ["windows-1252", false, WESTERN],
    ["windows-1251", false, "Привет, мир. Как дела?\n"],
    ["cp932", false, JAPANESE],
    ["gbk", false, "姓名,地址\n张三,北京市朝阳区\n"],
  ])(
    "in %s (byte order mark: %s) is read, with \\n for its line ends",
    async (encoding, addBOM, text) => {
      const bytes = iconv.encode(text.replaceAll("\n", "\r\n"), encoding, { addBOM });
      expect(await read(bytes)).toEqual(textFile(text));
    },
  );

  test.each([
    "",
    "é",
    "\x1b[31mERROR\x1b[0m disk full\n",
    "MZ starts every program",
    "GIF89a is a format",
    "item,price,city\ntea,3.50,Zürich\0\n",
    '<svg xmlns="http://www.w3.org/2000/svg"/>',
    '<meta charset="iso-8859-1">café',
    "%PDF-1.7 is the header of a PDF",
    "A PDF starts:\n%PDF-1.4\n1 0 obj\nand ends:\n%%EOF\nThat is all.",
  ])("%j stays as it is", async (text) => {
    expect(await read(text)).toEqual(textFile(text));
  });

  test("in UTF-8 is read as that, whatever comes late in it", async () => {
    const text = "id,city\n".repeat(40_000) + "\0Zürich";
    expect(await read(text)).toEqual(textFile(text));
  });

  test("is whole where a slice ends inside a character or a line end", async () => {
    const [one, two] = ["a".repeat(SLICE - 1), "b".repeat(SLICE - 2)];
    expect(await read(`${one}\r\n${two}語\r`)).toEqual(textFile(`${one}\n${two}語\n`));
  });
});

test("an image and other binary files are told apart", async () => {
  const create = { width: 2, height: 2, channels: 3, background: "red" };
  expect(await read(await sharp({ create }).png().toBuffer())).toEqual({ _tag: "Image" });
  const archive = Buffer.concat([latin1("a.pdf".padEnd(257, "\0") + "ustar\0"), pdfOf(["One"])]);
  for (const bytes of [gzipSync("text"), Buffer.alloc(100), archive]) {
    expect(await read(bytes)).toEqual({ _tag: "Other" });
  }
});

describe("a PDF", () => {
  const pdf = pdfOf(["One\n(two)", "Three"]);

  test("is read page by page, with or without junk around it", async () => {
    const expected = pdfWith("One\n(two)", "Three");
    expect(await read(pdf)).toEqual(expected);
    expect(await read(Buffer.concat([latin1("Warning: x\n"), pdf, Buffer.alloc(5000)])))
      .toEqual(expected);
  });

  test("needs a picture of a page that shows more than its text", async () => {
    const box = "0 0 1 rg 50 50 300 300 re f ";
    const { pages } = await read(pdfOf([
      { scan: true },
      { content: box + textOperators("Figure 1") },
      { content: box + textOperators("Many words.\n".repeat(30)) },
      { content: "0.9 g 0 0 612 792 re f" },
      "",
    ]));
    expect(pages.map(({ needsPicture }) => needsPicture))
      .toEqual([true, true, false, false, false]);
  });

  test("has an accent on the letter that it is drawn over, and on no other", async () => {
    const content = "BT /F1 12 Tf 56 740 Td [(P\\264) 440 (eter, it\\264s)] TJ ET";
    expect(await read(pdfOf([{ content }]))).toEqual(pdfWith("Péter, it´s"));
  });

  test("has what was filled in", async () => {
    const annotation = (entries) => `<< /Type /Annot /Rect [50 50 200 70] ${entries} >>`;
    const checkBox = (name, state) =>
      `/FT /Btn /T (${name}) /V /${state} /AS /${state} /AP << /N << /Yes 5 0 R >> >>`;
    const annotations = [
      "/FT /Tx /T (f1) /TU (Surname) /V (Lovelace)",
      "/FT /Tx /T (Empty)",
      "/FT /Tx /T (Hidden) /V (secret) /F 2",
      checkBox("Agrees", "Yes"),
      checkBox("Smokes", "Off"),
    ].map((entries) => annotation(`/Subtype /Widget ${entries}`));
    const note = annotation("/Subtype /FreeText /Contents (Signed in Oslo)");
    const page = {
      content: textOperators("Application"),
      entries: `/Annots [${annotations.join("")}${note}]`,
    };
    expect(await read(pdfOf([page], "/AcroForm << /Fields [] >>")))
      .toEqual(pdfWith("Application\nSurname: Lovelace\nAgrees: Yes\nSigned in Oslo"));
  });

  const edited = (from, to) => latin1(pdf.toString("latin1").replace(from, to));
  const TRUNCATED = "the PDF is truncated: its end is missing";

  test.each([
    ["only a header", "%PDF-1.7\n", TRUNCATED],
    ["half of its bytes", pdf.subarray(0, pdf.length / 2), TRUNCATED],
    ["half of an update", edited(/$/, "7 0 obj\n<< /Length 30 >>\nstream\nBT"), TRUNCATED],
    ["no objects", "%PDF-1.7\nnonsense\n%%EOF\n", "the PDF is corrupt"],
    ["a page's contents gone", edited(/7 0 obj.*?endobj/s, ""), "the PDF is corrupt"],
    ["a page gone", edited(/6 0 obj.*?endobj/s, ""), "the PDF is corrupt at page 2"],
    ["no pages", pdfOf([]), "the PDF has no pages"],
  ])("with %s is unreadable", async (_, bytes, reason) => {
    expect(await read(bytes)).toEqual({ _tag: "Unreadable", reason });
  });

  test("is read if only its index is wrong", async () => {
    expect(await read(edited(/startxref\n\d+/, "startxref\n3")))
      .toEqual(pdfWith("One\n(two)", "Three"));
  });

  test("is refused past a limit, by its name, and read at the limit", async () => {
    const { read, draw } = makeReader();
    expect(await read(Buffer.alloc(2048), { fileSize: 1024 }))
      .toEqual(overLimit("it is 2 KiB, over the limit of 1 KiB (limits.fileSize)"));
    const reason = "it has 2 pages, over the limit of 1 (limits.pdfPages)";
    expect(await read(pdf, { pdfPages: 1 })).toEqual(overLimit(reason));
    expect(await draw(pdf, [1], 100, { pdfPages: 1 })).toEqual([Either.left(reason)]);
    expect((await read(pdf, { pdfPages: 2, fileSize: pdf.length }))._tag).toBe("Pdf");
  });
});

describe("a picture", () => {
  /** Its size, and the colours near its top left and bottom right corners, each to a third. */
  async function look(picture) {
    const { data, info } = await sharp(Either.getOrThrow(picture)).raw()
      .toBuffer({ resolveWithObject: true });
    const colour = (at) =>
      [...data.subarray(at, at + 3)].map((v) => Math.round(v / 127.5)).join("");
    return [info.width, info.height, colour(0), colour(data.length - 3)];
  }
  const redTop = { content: "1 0 0 rg 0 700 612 92 re f" };

  test("is at 150 dpi, on white, turned as its page is, and in the order asked", async () => {
    const pdf = pdfOf([redTop, { ...redTop, entries: "/Rotate 90" }]);
    const [turned, upright, none] = await makeReader().draw(pdf, [2, 1, 3]);
    expect(await look(upright)).toEqual([1275, 1650, "200", "222"]);
    expect(await look(turned)).toEqual([1650, 1275, "222", "200"]);
    expect(none).toEqual(Either.left("the PDF has 2 pages"));
  });

  test("of a huge or a thin page is within the longest edge", async () => {
    const pdf = pdfOf(["0 0 900000 450000", "0 0 14400 1"].map((mediaBox) => ({
      content: "",
      mediaBox,
    })));
    expect(await Promise.all((await makeReader().draw(pdf, [1, 2], 500)).map(look)))
      .toEqual([[500, 250, "222", "222"], [500, 1, "222", "222"]]);
  });

  test("is drawn once, and is the same from another reader", async () => {
    const pdf = pdfOf(["One", "Two"]);
    const { draw, threads } = makeReader();
    const [[, two]] = await Promise.all([draw(pdf, [1, 2]), draw(pdf, [1, 2])]);
    expect(await draw(pdf, [2])).toEqual([two]);
    expect(threads).toHaveLength(1);
    expect(await makeReader().draw(pdf, [2])).toEqual([two]);
  });
});

describe("a job", () => {
  test("is run once for callers at the same time and for later ones", async () => {
    const { read, spans, threads, running } = makeReader();
    const pdf = pdfOf(["One"]);
    expect([...await Promise.all([read(pdf), read(pdf)]), await read(pdf)])
      .toEqual(Array(3).fill(pdfWith("One")));
    expect([spans, threads.length, running()]).toEqual([["read_document"], 1, 0]);
  });

  test("goes on for the others when the caller that started it leaves", async () => {
    const { reading, spans } = makeReader();
    const [first, second] = [1, 2].map(() => Effect.runFork(reading(pdfOf(["One"]))));
    const worker = await new Promise((started) => process.once("worker", started));
    await once(worker, "online");
    await Effect.runPromise(Fiber.interrupt(first));
    expect(await Effect.runPromise(Fiber.join(second))).toEqual(pdfWith("One"));
    expect(spans).toEqual(["read_document"]);
  });

  test("ends when its last caller leaves, and is run again for the next", async () => {
    const { reading, read, running } = makeReader();
    const caller = Effect.runFork(reading(pdfOf(["One"])));
    await new Promise((started) => process.once("worker", started));
    await Effect.runPromise(Fiber.interrupt(caller));
    expect(running()).toBe(0);
    expect(await read(pdfOf(["One"]))).toEqual(pdfWith("One"));
  });

  test("that runs out of time ends, and is not run again", async () => {
    const { reading, read, threads, running } = makeReader();
    const pdf = endless();
    const late = overLimit("reading it takes longer than the limit of 5m (limits.pdfTime)");
    const document = await Effect.gen(function* () {
      const caller = yield* Effect.fork(reading(pdf));
      yield* Effect.async((resume) => void process.once("worker", () => resume(Effect.void)));
      yield* TestClock.adjust(LIMITS.pdfTime);
      return yield* caller;
    }).pipe(Effect.provide(TestContext.TestContext), Effect.runPromise);
    expect([document, await read(pdf)]).toEqual([late, late]);
    expect([threads.length, running()]).toEqual([1, 0]);
  });

  test("of one tenant does not wait for another's, and at most three run", async () => {
    const { reading, drawing, spans, running } = makeReader();
    const start = (tenant, name) =>
      Effect.runFork(withNewAccount(tenant)(drawing(endless(name), [2])));
    const callers = ["a", "b", "c", "d"].map((name) => start("ann", name));
    onTestFinished(() => Effect.runPromise(Fiber.interruptAll(callers)));
    await expect.poll(() => [spans.length, running()]).toEqual([4, 2]);
    expect(await Effect.runPromise(withNewAccount("bob")(reading(pdfOf(["One"])))))
      .toEqual(pdfWith("One"));

    callers.push(start("bob", "e"), start("cy", "f"));
    await expect.poll(() => [spans.length, running()]).toEqual([7, 3]);
  });
});
