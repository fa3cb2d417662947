import * as Statement from "@effect/sql/Statement";
import { Effect } from "effect";
import { testPaging } from "./paging.ts";
import { promisify } from "./support.ts";

/**
 * SQLite does not report the rows that it reads. Every query finds its rows by key (sqlite.test.ts),
 * so it is enough to count those of each recursive one, which is done by running it again.
 */
async function countRows(_, { openStore, query }, work) {
  const statements = [];
  const note = (statement) => Effect.sync(() => (statements.push(statement.compile()), statement));
  await work(
    promisify((await openStore()).service.forTenant("alice"), Statement.withTransformer(note)),
  );
  let rows = 0;
  for (const [text, params] of statements) {
    const name = /WITH RECURSIVE (\w+)/.exec(text)?.[1];
    if (name === undefined) continue;
    const recursion = text.slice(0, text.lastIndexOf("SELECT"));
    const used = params.slice(0, recursion.split("?").length - 1);
    rows += (await query(`${recursion} SELECT COUNT(*) AS n FROM ${name}`, used))[0].n;
  }
  return rows;
}

testPaging(() => "memory", countRows);
