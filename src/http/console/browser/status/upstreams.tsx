import type { VNode } from "preact";
import { useContext } from "preact/hooks";
import type { UpstreamStatus } from "../../contract.ts";
import { ClientContext } from "../client.ts";
import { Failure, Loading } from "../components.tsx";
import { plural } from "../format.ts";
import { useLoad } from "../hooks.ts";
import { Fold } from "../parts/fold.tsx";
import { FEW, HealthCard } from "./health_card.tsx";

const API_NAMES = { chat: "Chat Completions API", responses: "Responses API" };

export function Upstreams(): VNode {
  const client = useContext(ClientContext);
  const { value, error } = useLoad(
    (signal) =>
      client.json<ReadonlyArray<UpstreamStatus>>("console/check/upstreams", {
        method: "POST",
        signal,
      }),
    [],
  );
  if (value === undefined) return error ? <Failure error={error} /> : <Loading />;
  return (
    <>
      {value.length === 0 && (
        <p class="hint">
          None is configured. Start Sluice with <code>--upstream URL</code>.
        </p>
      )}
      {value.map(({ name, api, place, models, ...health }) => (
        <HealthCard key={name} name={name} facts={[api && API_NAMES[api], place]} health={health}>
          <Fold title={plural(models.length, "model")} startsOpen={models.length <= FEW}>
            {() => (
              <ul class="facts">
                {models.map(({ id, window }) => (
                  <li key={id} class="row">
                    <code>{id}</code>
                    {window && <span class="hint push">A window of {plural(window, "token")}</span>}
                  </li>
                ))}
              </ul>
            )}
          </Fold>
        </HealthCard>
      ))}
    </>
  );
}
