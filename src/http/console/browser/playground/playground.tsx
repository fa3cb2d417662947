import type { VNode } from "preact";
import { useContext, useState } from "preact/hooks";
import type { Setup } from "../../contract.ts";
import { ClientContext } from "../client.ts";
import { Empty } from "../components.tsx";
import { useLoad } from "../hooks.ts";
import { Composer } from "./composer.tsx";
import { useConversation } from "./conversation.ts";
import { curlFor } from "./curl.ts";
import type { Choices } from "./request.ts";
import { type ModelList, Settings } from "./settings.tsx";
import { TurnView } from "./turn.tsx";
import { usePinned } from "./use_pinned.ts";

/** For a gateway with a server of this label, as the demo has. */
const SUGGESTION = { label: "painter", text: "Paint a sunset" };

const firstChoices = ({ servers }: Setup): Choices => ({
  model: "",
  instructions: "",
  servers: servers.map(({ label, attached }) => ({
    label,
    attached,
    on: attached,
    asks: !attached,
  })),
  builtins: [],
});

export function Playground({ setup, hidden }: { setup: Setup; hidden: boolean }): VNode {
  const client = useContext(ClientContext);
  const models = useLoad((signal) => client.json<ModelList>("v1/models", { signal }), []);
  const [chosen, setChosen] = useState(() => firstChoices(setup));
  const choices = { ...chosen, model: chosen.model || (models.value?.data[0]?.id ?? "") };
  const conversation = useConversation(choices);
  const { turns, running, send } = conversation;
  const scroller = usePinned(turns.length);
  const needsKey = setup.tenant !== undefined;
  const canPaint = choices.servers.some(({ label, on }) => on && label === SUGGESTION.label);

  return (
    <div class="playground" hidden={hidden}>
      <Settings setup={setup} models={models} choices={choices} onChange={setChosen} />
      <section class="chat" aria-label="Conversation">
        <div class="transcript" ref={scroller}>
          <div class="column">
            {turns.length === 0 && (
              <Empty title="Talk to a model through Sluice">
                <p>Each tool result is shown as the tool returned it, beside what the model saw.</p>
                {canPaint && (
                  <button
                    type="button"
                    disabled={choices.model === ""}
                    onClick={() => send({ text: SUGGESTION.text, images: [] })}
                  >
                    {SUGGESTION.text}
                  </button>
                )}
              </Empty>
            )}
            {turns.map((turn) => (
              <TurnView
                key={turn.key}
                turn={turn}
                conversation={conversation}
                needsKey={needsKey}
              />
            ))}
          </div>
        </div>
        <Composer
          running={running}
          hasModel={choices.model !== ""}
          curl={(message) => curlFor(conversation.requestOf(message), needsKey)}
          onSend={send}
          onStop={conversation.stop}
          onClear={turns.length > 0 ? conversation.clear : undefined}
        />
      </section>
    </div>
  );
}
