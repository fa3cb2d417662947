// Shows a model's text as Markdown. Nodes are built from the parser's tokens, so no text can become
// markup.
import MarkdownIt, { type Token } from "markdown-it";
import { type ComponentChildren, Fragment, h, type VNode } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { CopyButton } from "../components.tsx";

/** A longer text would take seconds to parse and lay out. */
const MAX_LENGTH = 200_000;

/** A list takes two levels. The parser drops the blocks that lie deeper. */
const MAX_DEPTH = 40;

const parser = new MarkdownIt({ html: false, linkify: true, maxNesting: MAX_DEPTH });
// A relative link would lead into the gateway, and other schemes can run code or start programs.
parser.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);
// Otherwise `main.py` and `README.md` would be taken for sites.
parser.linkify.set({ fuzzyLink: false });

interface MarkdownProps {
  readonly text: string;
  /** Whether more text may come. */
  readonly isStreaming: boolean;
}

export function Markdown({ text, isStreaming }: MarkdownProps): VNode {
  const throttled = useThrottled(text);
  const source = isStreaming ? withoutLastMarks(throttled) : text;
  // Preact skips an unchanged component, but would compare every node of an unchanged element.
  return useMemo(() => <Formatted text={source} />, [source]);
}

const CHARACTERS_PER_MILLI = 100;

/** Each update parses the whole text, so a longer text is updated less often. */
const useThrottled = (text: string): string => {
  const [shown, setShown] = useState(text);
  const latest = useRef(text);
  latest.current = text;
  const isBehind = shown !== text;
  useEffect(() => {
    if (!isBehind) return;
    const millis = Math.min(shown.length, MAX_LENGTH) / CHARACTERS_PER_MILLI;
    const timer = setTimeout(() => setShown(latest.current), millis);
    return () => clearTimeout(timer);
  }, [isBehind, shown]);
  return shown;
};

/** Marks alone on an unfinished line mislead: a list's first `-` makes a heading of the line above. */
const withoutLastMarks = (text: string): string => {
  const start = text.lastIndexOf("\n") + 1;
  return /[^\s\-=*_+#>|:`~]/.test(text.slice(start)) ? text : text.slice(0, start);
};

function Formatted({ text }: { readonly text: string }): VNode {
  const tree = text.length > MAX_LENGTH ? undefined : toTree(parser.parse(text, {}));
  if (tree !== undefined) return <div class="markdown">{nodesOf(tree, false)}</div>;
  return (
    <div class="stack tight">
      <p class="hint">
        This is too long or too deeply nested to format, so it is shown as written.
      </p>
      <p class="prose">{text}</p>
    </div>
  );
}

interface Branch {
  readonly token: Token;
  readonly children: Array<Branch>;
}

/** Nests the parser's flat list of opening and closing tokens. Gives nothing past `MAX_DEPTH`. */
const toTree = (tokens: ReadonlyArray<Token>): ReadonlyArray<Branch> | undefined => {
  const root: Array<Branch> = [];
  const open: Array<Branch> = [];
  const flat = tokens.flatMap((token) => token.type === "inline" ? token.children ?? [] : token);
  for (const token of flat) {
    if (token.nesting === -1) {
      open.pop();
      continue;
    }
    const branch = { token, children: [] };
    (open.at(-1)?.children ?? root).push(branch);
    if (token.nesting === 1 && open.push(branch) >= MAX_DEPTH) return undefined;
  }
  return root;
};

const nodesOf = (branches: ReadonlyArray<Branch>, isInLink: boolean): ComponentChildren =>
  branches.map((branch) => nodeOf(branch, isInLink));

/** An answer's headings rank below the page's own. */
const FIRST_HEADING_LEVEL = 3;

const nodeOf = ({ token, children }: Branch, isInLink: boolean): ComponentChildren => {
  const { type, tag, content } = token;
  const inner = nodesOf(children, isInLink || type === "link_open");
  const attribute = (name: string) => token.attrGet(name)?.toString();
  switch (type) {
    case "text":
      return content;
    case "softbreak":
      return <br />;
    case "code_inline":
      return <code>{content}</code>;
    case "fence":
    case "code_block":
      return <CodeBlock info={token.info} code={content.replace(/\n$/, "")} />;
    case "link_open":
      return <Link href={attribute("href")}>{inner}</Link>;
    case "image": {
      // Fetching it would send its URL, and whatever the model put in that, to another site.
      const alt = parser.renderer.renderInlineAsText(token.children ?? [], parser.options, {});
      const label = `Image: ${alt || (attribute("src") ?? "")}`;
      return isInLink ? label : <Link href={attribute("src")}>{label}</Link>;
    }
    case "heading_open":
      return h(`h${Math.min(Number(tag.slice(1)) + FIRST_HEADING_LEVEL - 1, 6)}`, null, inner);
    case "ordered_list_open":
      return <ol start={Number(attribute("start") ?? 1)}>{inner}</ol>;
    case "table_open":
      return (
        <div class="table" role="group" aria-label="Table" tabIndex={0}>
          <table>{inner}</table>
        </div>
      );
    case "th_open":
    case "td_open":
      return h(tag, { style: attribute("style") }, inner);
    default:
      // A tight list hides its paragraphs.
      return token.hidden ? h(Fragment, null, inner) : h(tag, null, inner);
  }
};

/** Its tooltip is always its address, since its words can claim anything. */
function Link({ href, children }: { href?: string; children: ComponentChildren }): VNode {
  return <a href={href} title={href} target="_blank" rel="noreferrer">{children}</a>;
}

function CodeBlock({ info, code }: { info: string; code: string }): VNode {
  return (
    <div class="code">
      <div class="row">
        <span class="hint clip">{info.trim().split(/\s/, 1)}</span>
        <CopyButton label="Copy code" icon="copy" text={() => code} />
      </div>
      <pre tabIndex={0}><code>{code}</code></pre>
    </div>
  );
}
