import { Either, Record } from "effect";
import { ConfigError } from "../errors.ts";
import { isLoopback } from "../hosts.ts";
import type { Settings } from "./schema.ts";

/** Apart from `decodeConfig`, since `host` means nothing to a gateway that does not listen. */
export const checkHost = (settings: Settings): Either.Either<Settings, ConfigError> => {
  const { host, apiKeys, noAuth } = settings;
  if (isLoopback(host) || noAuth || !Record.isEmptyReadonlyRecord(apiKeys)) {
    return Either.right(settings);
  }
  const message = `host: anyone who can reach ${host} could use the models and run the tools. ` +
    "Set apiKeys, or pass --no-auth if something in front of Sluice authenticates.";
  return Either.left(new ConfigError({ message }));
};
