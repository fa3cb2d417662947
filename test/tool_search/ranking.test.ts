import { describe, expect, it } from "vitest";
import type { JsonObject } from "../../src/domain/json.ts";
import { rankTools, type SearchableTool } from "../../src/domain/tools/search/ranking.ts";

const tool = (alias: string, description = "", parameters: JsonObject = {}): SearchableTool => {
  const [label = "", name] = alias.split("__");
  return name === undefined
    ? { name: alias, alias, description, parameters }
    : { name, alias, description, parameters, group: { name: label } };
};

const TOOLS = [
  tool("web__search", "Looks a phrase up."),
  tool("web__fetch", "Downloads a page, such as one of a tracker."),
  tool("sky__get_weather", "Gives the temperature now."),
  tool("sky__getForecast", "Gives the weather of the coming days."),
  tool("tracker__search_issues", "Searches the issues of a GitHub repository."),
  tool("tracker__create_issue", "Opens an issue."),
  tool("forge__create_issue", "Opens an issue."),
];

const found = (query: string, tools = TOOLS) => rankTools(tools, query).map(({ alias }) => alias);

describe("ranking tools by their words", () => {
  it.each(["submarine", "", "  ", "the of a", ".*", "(?i)\\w+"])(
    "finds nothing for '%s'",
    (query) => {
      expect(found(query)).toEqual([]);
    },
  );

  it("finds nothing among no tools", () => {
    expect(found("weather", [])).toEqual([]);
  });

  it("counts a word in a name for more than one in a description", () => {
    expect(found("weather", TOOLS.toReversed())).toEqual(["sky__get_weather", "sky__getForecast"]);
  });

  it("keeps the order of tools that tie", () => {
    expect(found("open")).toEqual(["tracker__create_issue", "forge__create_issue"]);
    expect(found("open", TOOLS.toReversed())).toEqual([
      "forge__create_issue",
      "tracker__create_issue",
    ]);
  });

  it.each([
    ["forecast", "getForecast"],
    ["http status", "readHTTPStatus"],
    ["url", "listURLs"],
    ["github", "On GitHub"],
    ["GitHub", "on github"],
    ["pullRequest", "pull_request"],
    ["downloading pages", "Downloads a page"],
    ["meteo", "La Météo"],
    ["MÉTÉO", "la meteo"],
    ["météo", "me\u0301te\u0301o"],
    ["pdf", "ＰＤＦ"],
    ["pdf", "转换PDF文件"],
    ["天气", "查询城市的天气预报"],
    ["明天的天气怎么样", "天气预报"],
    ["书", "搜索图书"],
    ["メール", "メールを送信します"],
    ["날씨", "날씨를 알려줍니다"],
    ["อากาศ", "พยากรณ์อากาศวันนี้"],
    ["ПОГОДА", "погода сегодня"],
    ["मौसम", "आज का मौसम"],
    ["طقس", "طَقْس اليوم"],
  ])("finds '%s' in '%s'", (query, description) => {
    expect(found(query, [tool("x", "Something else 邮件 เวลา"), tool("y", description)])).toEqual([
      "y",
    ]);
  });

  it("prefers Chinese characters that stand together as in the query", () => {
    expect(found("上海", [tool("x", "海上"), tool("y", "上海")])).toEqual(["y", "x"]);
  });

  it.each([
    ["(?i)get_.*weather|forecast", "get weather forecast"],
    ["\\bissues?\\b", "issues"],
    ["[Ww]eather\\s+[a-z]{1,3}", "weather"],
    ["(?P<page>temperature)(?:now)", "temperature now"],
    ["((weather[", "weather"],
  ])("reads the pattern %s as the words '%s'", (pattern, words) => {
    const tools = [...TOOLS, tool("letters", "i b s w z p 1 3")];
    expect(found(words, tools)).not.toEqual([]);
    expect(found(pattern, tools)).toEqual(found(words, tools));
  });

  it.each<JsonObject>([
    { properties: { postCode: true } },
    { properties: { to: { properties: { line: { description: "With the post code" } } } } },
    { properties: { to: { items: { anyOf: [{ properties: { post_code: {} } }] } } } },
    { properties: { to: { $ref: "#/$defs/to" } }, $defs: { to: { properties: { post: {} } } } },
    { properties: { by: { enum: [1, "post"] } } },
  ])("searches the arguments in %j", (parameters) => {
    expect(found("post", [...TOOLS, tool("send", "", parameters)])).toEqual(["send"]);
  });

  it("does not search a schema's keywords", () => {
    const parameters = { type: "object", properties: { to: { type: "string" } } };
    expect(found("type object properties string", [tool("send", "", parameters)])).toEqual([]);
  });

  it("searches the description of a server", () => {
    const group = { name: "crm", description: "Customers and orders" };
    expect(found("customer", [...TOOLS, { ...tool("crm__list"), group }])).toEqual(["crm__list"]);
  });
});

describe("a query that gives names", () => {
  const tools = [
    tool("search_search", "Search, fetch, search, fetch. Use get_weather to get the weather."),
    ...TOOLS,
    tool("it__a", "Has a name and a label that are stop words."),
  ];

  it.each([
    ["search", ["web__search"]],
    ["a", ["it__a"]],
    ["forge__create_issue", ["forge__create_issue"]],
    ["^get_weather$", ["sky__get_weather"]],
    ["search, fetch", ["web__fetch", "web__search"]],
    ["search fetch no_such_tool", ["web__fetch", "web__search"]],
    ["select:fetch,getForecast", ["sky__getForecast", "web__fetch"]],
    ["search and fetch, or use `getForecast`.", ["sky__getForecast"]],
    ["tracker", ["tracker__create_issue", "tracker__search_issues"]],
    ["it", ["it__a"]],
  ])("'%s' puts %j first", (query, first) => {
    expect(found(query, tools).slice(0, first.length).sort()).toEqual(first);
  });

  it("tells tools of one name apart by the other words", () => {
    expect(found("forge create_issue").slice(0, 2))
      .toEqual(["forge__create_issue", "tracker__create_issue"]);
  });

  it("does not take a word of a sentence for a name", () => {
    expect(found("search the issues of a repository")[0]).toBe("tracker__search_issues");
  });
});

describe("a later search", () => {
  it("reads a tool again if its text has changed and its schema has not", () => {
    const schema = {};
    expect(found("invoice", [tool("a__send", "Sends an invoice.", schema)])).toEqual(["a__send"]);
    const changed = [tool("b__post", "Posts a letter.", schema)];
    expect(found("send invoice", changed)).toEqual([]);
    expect(found("letter", changed)).toEqual(["b__post"]);
  });

  it("reads all of a description that an earlier search had to cut", () => {
    const long = tool("long", `${"filler ".repeat(1000)} ending`);
    const others = Array.from({ length: 100 }, (_, i) => tool(`t${i}`, "filler ".repeat(1000)));
    expect(found("ending", [long, ...others])).toEqual([]);
    expect(found("ending", [long])).toEqual(["long"]);
  });
});

describe("the bounds of a search", () => {
  it("reads only the start of a huge query", () => {
    expect(found(`temperature ${"x ".repeat(1e6)} issue`)).toEqual(["sky__get_weather"]);
  });

  it("cuts huge descriptions, and leaves the ordinary ones beside them whole", () => {
    const huge = `start ${"filler ".repeat(2000)} ending ${"filler ".repeat(1e5)}`;
    const tools = Array.from({ length: 2000 }, (_, i) => tool(`t${i}`, huge));
    tools.push(tool("ordinary", `${"filler ".repeat(12)} ending`));
    expect(found("start", tools)).toHaveLength(2000);
    expect(found("ending", tools)).toEqual(["ordinary"]);
  });

  it("reads the outer arguments of a schema that nests without end", () => {
    const schema: Record<string, unknown> = {};
    schema.properties = { parent: schema };
    expect(found("parent", [tool("tree", "", schema)])).toEqual(["tree"]);
  });
});
