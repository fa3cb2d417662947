import { describe, expect, test } from "vitest";
import { isOverflow } from "../../src/domain/errors.ts";
import { readUpstreamError } from "../../src/domain/protocols/errors.ts";
import { user } from "../support/codex.ts";
import { answerOf, startWithModel, typesOf } from "../support/gateway.ts";
import { DONE } from "../support/mcp.ts";
import { imagesIn, refusal } from "../support/model.ts";
import { chatOf, startStrict, wordsIn } from "./strict_model.ts";

const LONG = [...chatOf(28), user("And now?")];

const read = (status, message) => readUpstreamError({ error: { message } }, { status });

test.each([
  [400, "The conversation is too big for this deployment."],
  [400, "Your messages do not fit in the model's context."],
  [400, "Sequence length 9,000 is over the limit of 8,192"],
  [400, "Too many input tokens. Max input tokens: 8192, request input token count: 9000"],
  [400, "Prompt has 9000 tokens, but the limit is 8192"],
  [400, "tokens in request more than max tokens allowed for the prompt"],
  [400, "tokens in request more than max tokens allowed"],
  [400, "Token limit exceeded"],
  [400, "model_context_window_exceeded"],
  [400, "PromptTooLongError"],
  [400, "Context overflow. Remove some images or tool results."],
  [400, "The prompt and its images exceed the context window"],
  [400, "Input and max_tokens together are larger than the model's length"],
  [400, "Invalid 'messages[1].content': string too long."],
  [400, "输入内容超过模型最大上下文长度"],
  [400, "That's more text than I can hold at once"],
  [400, "payload of 31 kB is over the 16 kB cap"],
  [400, "sequence 7600 > n_positions 4096"],
  [400, "Die Eingabe ist zu lang für dieses Modell"],
  [400, "La requête dépasse la taille maximale autorisée"],
  [400, "El mensaje es demasiado largo"],
  [400, "O texto excede o limite de tokens"],
  [400, "La richiesta è troppo lunga"],
  [400, "De invoer is te lang"],
  [400, "Wiadomość jest zbyt długa"],
  [400, "İstek çok uzun"],
  [400, "Превышена максимальная длина контекста"],
  [400, "入力が長すぎます"],
  [400, "입력이 너무 깁니다"],
  [422, "Please shorten your input"],
  [413, "<html><title>413 Request Entity Too Large</title></html>"],
  [413, "failed to parse request"],
  [500, "input (9000 tokens) is too large to process. increase the physical batch size"],
  [500, "no user query found in messages"],
])("%d %j speaks of the prompt's size, and keeps its status", (status, message) => {
  expect(read(status, message)).toMatchObject({ status, overflow: { isGuess: true } });
});

test.each([
  [413, "Request too large for model `m` on tokens per minute (TPM): Limit 6000, Requested 15041"],
  [429, "Request too large: too many tokens"],
  [400, "ThrottlingException: Too many tokens, please wait before trying again."],
  [400, "This request exceeds your token quota."],
  [400, "You have used too many tokens today"],
  [400, "Die Anfrage überschreitet das Kontingent an Zeichen"],
  [400, "La imagen del mensaje es demasiado grande"],
  [400, "リクエストの出力トークン数が上限を超えています"],
  [400, "Input validation error: seed must be between 1000 and 9999"],
  [401, "The token is too long."],
  [404, "No model takes a prompt that is too long."],
  [400, "Image count 6 exceeds limit 5 per request."],
  [400, "messages.0.content.1.image.source.base64: image exceeds 5 MB maximum"],
  [413, "The image in the request is too large."],
  [
    400,
    "Invalid 'tools[0].function.name': string too long. Expected a string with maximum length 64, but got a string with length 70 instead.",
  ],
  [400, "Invalid request: the description of a tool is too long"],
  [400, "Invalid 'input[3].call_id': string too long."],
  [400, "Invalid 'messages[2].tool_calls': array too long."],
  [400, "The request has too many tools: 200 > 128"],
  [
    400,
    "max_completion_tokens is too large: 9000.This model supports at most 4096 completion tokens.",
  ],
  [400, "Range of max_tokens should be [1, 8192]"],
  [400, "max_tokens exceeds the context length"],
  [400, "Requested output tokens exceed the maximum"],
  [422, "Input validation error: `max_new_tokens` must be <= 1024. Given: 4096"],
  [422, "Input should be greater than 0: body.top_k"],
  [400, "Invalid request: top_p exceeds 1"],
  [500, "context deadline exceeded"],
  [500, "The request took too long."],
  [500, "CUDA out of memory"],
  [400, "No user query found in messages."],
])("%d %j is not taken for an overflow", (status, message) => {
  expect(isOverflow(read(status, message))).toBe(false);
});

describe.each([
  ["words of its own", () => refusal(400, "The conversation is too big for this deployment.")],
  ["sizes of its own", (window, prompt) => refusal(400, `Input size ${prompt} > ${window}`)],
  ["a mere hint of size", () => refusal(400, "E_CTX_FULL")],
  ["a bare 413", () => ({ status: 413, body: "" })],
  ["Ollama's lost question", () => refusal(500, "no user query found in messages")],
])("a server that refuses a long prompt with %s", (_, overflow) => {
  test("gets a summary and a shorter one", async () => {
    const { gateway, answered } = await startStrict(() => DONE, { known: "refused", overflow });
    expect(answerOf(await gateway.create({ input: LONG }))).toBe("Done.");
    expect(wordsIn(answered.at(-1))).toMatch(/SUMMARY[^]*And now\?$/);
    expect(gateway.logs.join()).toContain("refit_after_size_refusal");
  });
});

test("a guess that has mended one request spares the next its refusal", async () => {
  const overflow = () => refusal(400, "The conversation is too big for this deployment.");
  const { gateway, overflows } = await startStrict(() => DONE, { known: "refused", overflow });
  await gateway.create({ input: LONG });
  const refused = overflows.length;
  await gateway.create({ input: [user("Hello."), ...LONG] });
  expect([refused > 0, overflows.length]).toEqual([true, refused]);
});

test("a hint of size cuts nothing if a short prompt is refused too", async () => {
  const { gateway, model } = await startWithModel((body) =>
    "temperature" in body ? refusal(400, "Too big.") : DONE
  );
  await gateway.create({ input: LONG, temperature: 0.5 });
  expect(model.requests.at(-1).messages).toEqual(LONG);
});

test("a refusal with no word of size cuts nothing, though a short prompt would do", async () => {
  const { gateway, model } = await startWithModel(({ messages }) =>
    messages.length > 3 ? refusal(400, "Nope.") : DONE
  );
  expect((await gateway.refused({ input: LONG })).message).toContain("Nope.");
  for (const { messages } of model.requests) expect(wordsIn({ messages })).toContain("Question 0.");
});

describe("a wrong guess", () => {
  test("gives the client the first error, and costs later requests nothing", async () => {
    let isBroken = false;
    const { gateway, model } = await startWithModel((_, position) =>
      isBroken ? refusal(422, `Payload too large (try ${position})`, { code: "odd" }) : DONE
    );
    const { id } = await gateway.create({ input: LONG });
    isBroken = true;
    expect(await gateway.refused({ previous_response_id: id })).toMatchObject({
      status: 422,
      code: "odd",
      message: expect.stringContaining("(try 1)"),
    });
    expect(model.requests.length).toBeLessThan(32);

    isBroken = false;
    await gateway.create({ previous_response_id: id });
    expect(model.requests.at(-1).messages.slice(0, LONG.length)).toEqual(LONG);
  });

  test("cuts nothing when the server's fault passes", async () => {
    const { gateway, model } = await startWithModel([refusal(500, "Input buffer too large"), DONE]);
    const response = await gateway.create({ input: LONG });
    expect([typesOf(response.output), model.requests[1].messages]).toEqual([["message"], LONG]);
  });
});

test("an overflow that mentions images sets no limit on them", async () => {
  const overflow = (window, prompt) =>
    refusal(
      400,
      `The decoder prompt (length ${prompt}) is longer than the maximum model length of ${window}. ` +
        "For image inputs, the number of image tokens depends on the number of images.",
    );
  const { gateway, answered } = await startStrict(() => DONE, { known: "refused", overflow });
  const image = { type: "input_image", image_url: "https://images.example/a.png" };
  const input = [...chatOf(28), { role: "user", content: [image, image] }];
  await gateway.create({ input });
  expect(answered.map((body) => imagesIn(body).length)).toEqual([2]);
});
