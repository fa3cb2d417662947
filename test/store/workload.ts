import { CHUNK_SIZE } from "../../src/services/store/sql/chunks.ts";
import {
  approvalRequest,
  assistantItem,
  begin,
  finish,
  imageItem,
  range,
  storeFile,
  storeTurn,
  userItem,
} from "./support.ts";

const PAGE = { limit: 5, order: "desc" };
const SOUND = { mimeType: "audio/wav", bytes: Buffer.from("sound") };
const LARGE = "x".repeat(CHUNK_SIZE + 1);

/** Uses every operation of a store, on a few dozen rows of its own, and removes them. */
export async function runEveryOperation(
  { responses, conversations, approvals, events, requests, files, answers, ...finders },
) {
  const store = { responses };
  for (const i of range(4)) {
    await storeTurn(store, `w${i}`, {
      after: i && `w${i - 1}`,
      input: [imageItem(`w${i}`, 9000 + i)],
    });
  }
  await conversations.create("conv_w", {}, [userItem("w"), assistantItem("w")]);
  await begin(store, "w4", { inherited: await conversations.history("conv_w") });
  await responses.renew("w4");
  await events.append("w4", [{ sequence_number: 0 }]);
  await events.read("w4", -1);
  await events.measure("w4");
  await events.requestCancel("w4");
  await responses.attachMedia("w4", "media_w", SOUND);
  await approvals.issue([approvalRequest("mcpr_w")], "w4");
  await approvals.recordOutcome({ approvalId: "mcpr_w", id: "mcp_w", result: [] });
  await finish(store, "w4", {
    output: [{ ...assistantItem("w4"), media: ["media_w"] }],
    appendTo: { conversation: "conv_w", inherited: 2 },
  });
  await approvals.find(["mcpr_w"]);
  await approvals.claim("mcpr_w");
  await approvals.release("mcpr_w");
  await approvals.claim("mcpr_w");
  await approvals.renew("mcpr_w");
  await approvals.recordResult("mcpr_w", { blocks: [] });
  await approvals.claim("mcpr_w");
  await responses.get("w3");
  await responses.measure("w3");
  await responses.list(2, (await responses.list(1))[0]);
  await responses.inputItems("w3", PAGE);
  await finders.findItems(["msg_w1", "msg_w2"]);
  await finders.findMedia(["media_w"]);
  await conversations.update("conv_w", {});
  await conversations.addItems("conv_w", [userItem("more")]);
  await conversations.items("conv_w", PAGE);
  await conversations.item("conv_w", "msg_w");
  await conversations.removeItem("conv_w", "msg_w");
  await useRequests(requests, (await responses.history("w3")).key);
  await useFiles(files);
  for (const fingerprint of ["one", "another"]) {
    await answers.put(new Map([["key", { fingerprint, items: [] }]]), "w3");
  }
  await answers.find(["key", "other"]);
  await conversations.remove("conv_w");
  for (const i of range(5)) await responses.remove(`w${i}`);
}

async function useFiles(files) {
  const upload = await storeFile({ files }, SOUND.bytes);
  await files.find([upload.id]);
  for (const order of ["asc", "desc"]) {
    await files.list({ limit: 2, order });
    await files.list({ limit: 2, order, after: upload, purpose: "user_data" });
  }
  await files.remove(upload.id);
}

async function useRequests(requests, historyKey) {
  const record = {
    id: "q",
    attempt: "first",
    lookup: "l",
    bodyDigest: "b",
    keepFor: 60_000,
    supersedes: true,
  };
  const change = {
    progress: "RanTool",
    entries: new Map([["round 1", []], ["call 1.0", LARGE]]),
    events: [{ sequence_number: 0 }],
    storedResponse: "w4",
    release: true,
  };
  await requests.create(record);
  await requests.create({ ...record, attempt: "second" });
  await requests.watch("q");
  await requests.renew([record]);
  await requests.write(record, change);
  await requests.readEvents(record, -1);
  await requests.takeOver(await requests.find("l", ["Started", "RanTool"]), "second");
  await requests.readEntry("q", "round 1");
  await requests.readEntry("q", "call 1.0");
  await requests.history(historyKey);
  await requests.removeTurn("conv_w", "w4", 2);
  await requests.create({ ...record, id: "r" });
  await requests.discard({ ...record, id: "r" }, { isEmpty: false });
}
