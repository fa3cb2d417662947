// Ranks tools against a query with BM25F, which is BM25 over fields of different weight. Each request
// has its own set of tools, so there is no index. What is cached is the terms of each tool.
import { Array } from "effect";
import { fairShare } from "../../fair_share.ts";
import { asArray, asObject, isObject, type JsonObject } from "../../json.ts";
import { makeTokenizer, withoutPatternSyntax } from "./terms.ts";

export interface SearchableTool {
  /** The tool's own name, without its server's label. */
  readonly name: string;
  /** The name that the model calls, such as `label__name`. */
  readonly alias: string;
  readonly description: string;
  /** The JSON Schema of its arguments. */
  readonly parameters: JsonObject;
  /** Its server or namespace. */
  readonly group?: { readonly name: string; readonly description?: string };
}

// BM25's usual constants: how soon a repeated term stops counting, and how much length matters.
const K1 = 1.2;
const B = 0.75;

// These bound the time of a search, whatever a server lists or a model asks.
const MAX_QUERY_LENGTH = 2000;
const MAX_TEXT_LENGTH = 20_000;
const MAX_FIELD_LENGTH = 250_000;
const MAX_SUBSCHEMAS = 200;

/** The keywords that hold a schema or a list of them. */
const SUBSCHEMAS = new Set([
  "items",
  "prefixItems",
  "additionalProperties",
  "anyOf",
  "oneOf",
  "allOf",
]);
/** The keywords that hold schemas under names which are not those of arguments. */
const DEFINITIONS = new Set(["$defs", "definitions", "patternProperties"]);

/** The names, descriptions and listed values of the arguments, outermost first. */
const argumentText = (parameters: JsonObject): string => {
  const schemas = [parameters];
  let text = "";
  const add = (value: unknown) => {
    if (typeof value !== "string" || text.length >= MAX_TEXT_LENGTH) return;
    text += ` ${value.slice(0, MAX_TEXT_LENGTH)}`;
  };
  const visit = (value: unknown) => {
    if (isObject(value) && schemas.length < MAX_SUBSCHEMAS) schemas.push(value);
  };
  for (const schema of schemas) {
    add(schema.description);
    asArray(schema.enum).forEach(add);
    const properties = asObject(schema.properties);
    for (const name of Object.keys(properties)) {
      add(name);
      visit(properties[name]);
    }
    for (const key of Object.keys(schema)) {
      const value = schema[key];
      if (SUBSCHEMAS.has(key)) Array.ensure(value).forEach(visit);
      if (DEFINITIONS.has(key)) Object.values(asObject(value)).forEach(visit);
    }
    if (text.length >= MAX_TEXT_LENGTH) break;
  }
  return text;
};

type Terms = ReadonlyArray<string>;
type Group = NonNullable<SearchableTool["group"]>;

interface Field<Document> {
  readonly weight: number;
  readonly read: (document: Document) => string;
  /** The text that each document had when it was last searched, and the terms of that. */
  readonly cache: WeakMap<object, { readonly text: string; readonly terms: Terms }>;
}

const field = <Document>(weight: number, read: Field<Document>["read"]): Field<Document> => ({
  weight,
  read,
  cache: new WeakMap(),
});

interface DocumentType<Document> {
  readonly fields: ReadonlyArray<Field<Document>>;
  /** The document's terms are cached for as long as this object lives. */
  readonly cacheKey: (document: Document) => object;
}

const TOOLS: DocumentType<SearchableTool> = {
  // A name says the most about what a tool does, and its arguments the least.
  fields: [
    field(2, (tool) => tool.name),
    field(1, (tool) => tool.description),
    field(0.5, (tool) => argumentText(tool.parameters)),
    field(1, (tool) => tool.group?.name ?? ""),
  ],
  // The schema belongs to the server's listing, which requests share.
  cacheKey: (tool) => tool.parameters,
};

const GROUPS: DocumentType<Group> = {
  fields: [field(2, (group) => group.name), field(1, (group) => group.description ?? "")],
  cacheKey: (group) => group,
};

/** How much of its server's score a tool gets. */
const GROUP_WEIGHT = 0.5;

/** Cuts the longest texts, and only those, until all of them fit in `MAX_FIELD_LENGTH`. */
const shortened = (texts: ReadonlyArray<string>): ReadonlyArray<string> => {
  const share = fairShare(texts.map((text) => text.length), MAX_FIELD_LENGTH);
  const limit = Math.min(share, MAX_TEXT_LENGTH);
  // A slice would keep the whole text in the cache.
  return texts.map((text) => text.length > limit ? structuredClone(text.slice(0, limit)) : text);
};

/** Each document's BM25F score, which is zero if it has none of the query's terms. */
const bm25f = <Document>(
  documents: ReadonlyArray<Document>,
  { fields, cacheKey }: DocumentType<Document>,
  query: string,
): ReadonlyArray<number> => {
  const tokenize = makeTokenizer();
  // For each term, its weighted frequency in each document that has it.
  const frequencies = new Map(tokenize(query).map((term) => [term, new Map<number, number>()]));
  for (const { weight, read, cache } of fields) {
    const texts = shortened(documents.map(read));
    const termLists = Array.zipWith(documents.map(cacheKey), texts, (key, text) => {
      const cached = cache.get(key);
      if (cached?.text === text) return cached.terms;
      const terms = tokenize(text);
      cache.set(key, { text, terms });
      return terms;
    });
    const filled = termLists.filter(({ length }) => length > 0);
    const average = filled.reduce((sum, { length }) => sum + length, 0) / filled.length;
    termLists.forEach((terms, at) => {
      for (const term of terms) {
        const counts = frequencies.get(term);
        counts?.set(at, (counts.get(at) ?? 0) + weight / (1 - B + B * terms.length / average));
      }
    });
  }
  const scores = documents.map(() => 0);
  for (const counts of frequencies.values()) {
    const rarity = Math.log(1 + (documents.length - counts.size + 0.5) / (counts.size + 0.5));
    for (const [at, frequency] of counts) {
      scores[at] = (scores[at] ?? 0) + rarity * frequency / (K1 + frequency);
    }
  }
  return scores;
};

/** Servers are scored among themselves, or the words of a large one would count as common. */
const scoresOf = (tools: ReadonlyArray<SearchableTool>, query: string): ReadonlyArray<number> => {
  const groups = [...new Map(tools.map(({ group }) => [group?.name, group])).values()]
    .filter((group) => group !== undefined);
  const ofGroup = new Map(
    bm25f(groups, GROUPS, query).map((score, at) => [groups[at]?.name, score]),
  );
  return bm25f(tools, TOOLS, query)
    .map((score, at) => score + GROUP_WEIGHT * (ofGroup.get(tools[at]?.group?.name) ?? 0));
};

/**
 * The names that a query gives outright, in lower case. In a sentence, a plain word is not taken
 * for one: "search the web" does not ask for every tool that is named `search`.
 */
const namesIn = (query: string, known: ReadonlySet<string>): ReadonlySet<string> =>
  new Set(
    [query, ...query.split(/[,|:\n]/)].flatMap((phrase) => {
      const words = (phrase.match(/[^\s,|:;"'`()[\]^$*?]+/g) ?? [])
        .map((word) => word.replace(/^\.|\.$/g, "")).filter((word) => word !== "");
      const isPlain = (word: string) => !/[_.-]|\p{Ll}\p{Lu}/u.test(word);
      const isList = words.every((word) => !isPlain(word) || known.has(word.toLowerCase()));
      return [phrase.trim(), ...words.filter((word) => isList || !isPlain(word))];
    }).filter((name) => name !== "").map((name) => name.toLowerCase()),
  );

/** The tools that match a query, best first. Ties keep the order given. */
export const rankTools = <Tool extends SearchableTool>(
  tools: ReadonlyArray<Tool>,
  query: string,
): ReadonlyArray<Tool> => {
  const text = withoutPatternSyntax(query.slice(0, MAX_QUERY_LENGTH));
  const scores = scoresOf(tools, text);
  // An alias names one tool, a name may be that of several, and a label is that of a whole server.
  const names = tools.map(({ alias, name, group }) =>
    [group?.name ?? "", name, alias].map((each) => each.slice(0, MAX_QUERY_LENGTH).toLowerCase())
  );
  const given = namesIn(text, new Set(names.flat()));
  return tools
    .map((tool, i) => ({
      tool,
      exactness: (names[i] ?? []).map((name) => given.has(name)).lastIndexOf(true) + 1,
      score: scores[i] ?? 0,
    }))
    .filter(({ exactness, score }) => exactness > 0 || score > 0)
    .sort((a, b) => b.exactness - a.exactness || b.score - a.score)
    .map(({ tool }) => tool);
};
