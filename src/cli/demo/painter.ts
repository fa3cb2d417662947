// The demo's MCP server: a program of its own, which paints a picture too large for a model.
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import sharp from "sharp";
import { formatSize } from "../../domain/text.ts";

const WIDTH = 6000;
const HEIGHT = 4000;

const SUNSET =
  `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${HEIGHT}" viewBox="0 0 60 40">
  <linearGradient id="sky" x2="0" y2="1">
    <stop stop-color="#25205a"/><stop offset=".6" stop-color="#d9506a"/>
    <stop offset="1" stop-color="#ffc46b"/>
  </linearGradient>
  <rect width="60" height="28" fill="url(#sky)"/>
  <circle cx="36" cy="25" r="6" fill="#fff0b8"/>
  <path d="M0 28V19l7-5 8 8 5-3 9 9zM44 28l8-7 8 4v3z" fill="#35254f"/>
  <rect y="28" width="60" height="12" fill="#1c2350"/>
  <path d="M30 30h12M32 32.5h8M34 35h4" stroke="#ffc46b" stroke-width=".5" stroke-linecap="round"/>
</svg>`;

const server = new McpServer({ name: "painter", version: "1.0.0" });

server.registerTool(
  "paint",
  { description: `Paints a sunset at ${WIDTH}×${HEIGHT}.`, annotations: { readOnlyHint: true } },
  async () => {
    const png = await sharp(Buffer.from(SUNSET)).png().toBuffer();
    return {
      content: [
        { type: "text", text: `Painted a ${WIDTH}×${HEIGHT} PNG of ${formatSize(png.length)}.` },
        { type: "image", mimeType: "image/png", data: png.toString("base64") },
      ],
    };
  },
);

await server.connect(new StdioServerTransport());
