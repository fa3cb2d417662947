// Finds the links in a result that `read_resource` will be able to open.
import { aliasOf, READ_RESOURCE } from "../../../domain/tools/names.ts";
import { linksTo } from "../../../domain/tools/resource_links.ts";
import type { ToolResult } from "../../../domain/tools/result.ts";
import { namesOf } from "../../../domain/tools/toolset.ts";
import type { SpooledResult } from "../../../domain/tools/spooled_result.ts";
import type { GatewayCall } from "../../events.ts";
import { resourceReadBy, type Round } from "../../round.ts";

export const openableLinks = (
  round: Round,
  call: GatewayCall,
  { blocks }: ToolResult,
): SpooledResult["openable"] => {
  const read = resourceReadBy(round, call);
  // Reading a resource does not make its server the latest to have linked to it.
  const uris = blocks.flatMap((block) =>
    block._tag === "Link" && block.uri !== read?.uri ? [block.uri] : []
  );
  const origin = read?.binding ?? call.tool.server?.binding;
  if (uris.length === 0 || !origin || !round.resources.servers.includes(origin)) return undefined;
  const links = linksTo(origin, uris);
  return links.length === 0
    ? undefined
    : { links, toolName: aliasOf(READ_RESOURCE, namesOf(round.job.tools)) };
};
