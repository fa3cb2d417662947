import { homedir } from "node:os";
import { isAbsolute, relative, resolve, sep } from "node:path";
import { Effect } from "effect";
import { quote } from "../../domain/text.ts";
import type { LoadedConfig } from "./load.ts";

/** Warns of each stdio server that is given a folder with the config file or the store in it. */
export const warnOfExposure = ({ settings, path }: LoadedConfig): Effect.Effect<void> => {
  const files = [
    { what: "config file", path, risk: "read the secrets there, and change what Sluice runs" },
    {
      what: "store",
      path: settings.store._tag === "Sqlite" ? settings.store.path : undefined,
      risk: "read and rewrite every conversation",
    },
  ];
  const warnings = Object.entries(settings.mcpServers).flatMap(([name, { args, cwd = "." }]) =>
    files.flatMap(({ what, path, risk }) => {
      const covering = path && args.find((arg) => covers(asPath(arg, cwd), resolve(path)));
      return covering
        ? `MCP server ${quote(name)} is given ${quote(covering)}, which covers the ${what} ` +
          `${path}. Its tools could ${risk}.`
        : [];
    })
  );
  return Effect.forEach(warnings, (warning) => Effect.logWarning(warning), { discard: true });
};

const asPath = (arg: string, cwd: string): string =>
  resolve(cwd, arg.replace(/^--[\w-]+=(?=.)/, "").replace(/^~(?=$|[/\\])/, () => homedir()));

const covers = (folder: string, file: string): boolean => {
  const way = relative(folder, file);
  return way.split(sep)[0] !== ".." && !isAbsolute(way);
};
