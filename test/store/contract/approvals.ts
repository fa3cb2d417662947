import { expect, test } from "vitest";
import { noiseBytes } from "../../support/images.ts";
import { approvalRequest, NO_ROWS, range, storeTurn, travel } from "../support.ts";

const RESULT = {
  blocks: [
    { _tag: "Text", text: "paid\0" },
    {
      _tag: "Blob",
      image: true,
      mimeType: "image/png",
      base64: noiseBytes(3000).toString("base64"),
    },
  ],
  structured: { sum: 5 },
};

export function approvalContract(open) {
  test("one of many claims wins, and the rest get its result", async () => {
    const { store: { approvals } } = await open();
    await approvals.issue([approvalRequest("mcpr_1")]);
    expect(await approvals.find(["mcpr_1", "mcpr_2"]))
      .toEqual(new Map([["mcpr_1", approvalRequest("mcpr_1")]]));

    const claims = await Promise.all(range(20).map(() => approvals.claim("mcpr_1")));
    expect(claims.map(({ _tag }) => _tag).sort()).toEqual([...Array(19).fill("Running"), "Yours"]);
    await approvals.recordResult("mcpr_1", RESULT);
    await approvals.recordResult("mcpr_1", { blocks: [] });
    await approvals.issue([approvalRequest("mcpr_1")]);
    expect(await approvals.claim("mcpr_1")).toEqual({ _tag: "Done", result: RESULT });
  });

  test("a released claim goes to one of the next callers, unless there is a result", async () => {
    const { store: { approvals } } = await open();
    await approvals.issue([approvalRequest("mcpr_1")]);
    await approvals.claim("mcpr_1");
    await approvals.release("mcpr_1");
    await approvals.renew("mcpr_1");
    const claims = await Promise.all(range(3).map(() => approvals.claim("mcpr_1")));
    expect(claims.map(({ _tag }) => _tag).sort()).toEqual(["Running", "Running", "Yours"]);
    await approvals.recordResult("mcpr_1", RESULT);
    await approvals.release("mcpr_1");
    expect(await approvals.claim("mcpr_1")).toEqual({ _tag: "Done", result: RESULT });
  });

  test("a request keeps what the model last saw of its call, for its tenant alone", async () => {
    const { store: { approvals }, forTenant } = await open();
    const seen = (text) => ({ id: "mcp_1", result: [{ _tag: "Text", text }] });
    await approvals.issue([approvalRequest("mcpr_1")]);
    await approvals.recordOutcome({ ...seen("first"), approvalId: "mcpr_1" });
    await approvals.recordOutcome({ ...seen("paid\0"), approvalId: "mcpr_1" });
    await forTenant("bob").approvals.recordOutcome({ ...seen("forged"), approvalId: "mcpr_1" });
    expect(await approvals.find(["mcpr_1"]))
      .toEqual(new Map([["mcpr_1", { ...approvalRequest("mcpr_1"), outcome: seen("paid\0") }]]));
  });

  test("an approval is never claimed again after its lease has expired", async () => {
    const { store: { approvals } } = await open();
    await approvals.issue([approvalRequest("dead"), approvalRequest("alive")]);
    await Promise.all([approvals.claim("dead"), approvals.claim("alive")]);
    travel(15_000);
    await approvals.renew("alive");
    travel(15_000);
    expect(await approvals.claim("dead")).toEqual({ _tag: "Abandoned" });
    expect(await approvals.claim("alive")).toEqual({ _tag: "Running" });
  });

  test("an approval and its result are deleted with their response", async () => {
    const { store, rows } = await open();
    await storeTurn(store, "a");
    await store.approvals.issue([approvalRequest("mcpr_1")], "a");
    await store.approvals.claim("mcpr_1");
    await store.approvals.recordResult("mcpr_1", RESULT);
    expect(await rows()).toMatchObject({ approvals: 1, blobs: 1 });
    await store.responses.remove("a");
    await store.approvals.issue([approvalRequest("mcpr_late")], "a");
    expect(await rows()).toEqual(NO_ROWS);
  });
}
