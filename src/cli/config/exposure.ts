import { homedir } from "node:os";
import { isAbsolute, relative, resolve, sep } from "node:path";
import { Effect } from "effect";
import { quote } from "../../domain/text.ts";
import type { LoadedConfig } from "./load.ts";

/** Warns of each stdio server that is given a folder with the config file in it. */
export const warnOfExposure = ({ settings, path }: LoadedConfig): Effect.Effect<void> =>
  Effect.forEach(Object.entries(settings.mcpServers), ([name, { args, cwd = "." }]) => {
    const covering = path && args.find((arg) => covers(asPath(arg, cwd), resolve(path)));
    return covering
      ? Effect.logWarning(
        `MCP server ${quote(name)} is given ${quote(covering)}, which covers the config file ` +
          `${path}. Its tools could read the secrets there, and change what Sluice runs.`,
      )
      : Effect.void;
  }, { discard: true });

const asPath = (arg: string, cwd: string): string =>
  resolve(cwd, arg.replace(/^--[\w-]+=(?=.)/, "").replace(/^~(?=$|[/\\])/, () => homedir()));

const covers = (folder: string, file: string): boolean => {
  const way = relative(folder, file);
  return way.split(sep)[0] !== ".." && !isAbsolute(way);
};
