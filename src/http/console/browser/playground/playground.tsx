import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import type { Setup } from "../../contract/status.ts";
import { EmptyState } from "../components.tsx";
import { useJson } from "../hooks.ts";
import { Composer } from "./composer.tsx";
import { useConversation } from "./conversation.ts";
import { type ChatSettings, curlFor } from "./request.ts";
import { type ModelList, SettingsPanel } from "./settings.tsx";
import { TurnView } from "./turn.tsx";

/** A first message to offer if the gateway has the demo's server. */
const SUGGESTION = { label: "painter", text: "Paint a sunset" };

const initialSettings = ({ servers }: Setup): ChatSettings => ({
  model: "",
  instructions: "",
  servers: servers.map(({ label, attached }) => ({
    label,
    attached,
    on: attached,
    needsApproval: !attached,
  })),
  builtins: [],
});

export function Playground({ setup, hidden }: { setup: Setup; hidden: boolean }): VNode {
  const models = useJson<ModelList>("v1/models");
  const [chosen, setChosen] = useState(() => initialSettings(setup));
  const settings = { ...chosen, model: chosen.model || (models.value?.data[0]?.id ?? "") };
  const conversation = useConversation(settings);
  const { turns, running, send } = conversation;
  const scroller = useScrollToEnd(turns.length);
  const needsKey = setup.tenant !== undefined;
  const canPaint = settings.servers.some(({ label, on }) => on && label === SUGGESTION.label);

  return (
    <div class="playground" hidden={hidden}>
      <SettingsPanel setup={setup} models={models} settings={settings} onChange={setChosen} />
      <section class="chat" aria-label="Conversation">
        <div class="transcript" ref={scroller}>
          <div class="column">
            {turns.length === 0 && (
              <EmptyState title="Talk to a model through Sluice">
                <p>Each tool result is shown as the tool returned it, beside what the model saw.</p>
                {canPaint && (
                  <button
                    type="button"
                    disabled={settings.model === ""}
                    onClick={() => send({ text: SUGGESTION.text, images: [] })}
                  >
                    {SUGGESTION.text}
                  </button>
                )}
              </EmptyState>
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
          hasModel={settings.model !== ""}
          curl={(message) => curlFor(conversation.requestOf(message), needsKey)}
          onSend={send}
          onStop={conversation.stop}
          onClear={turns.length > 0 ? conversation.clear : undefined}
        />
      </section>
    </div>
  );
}

/** Scrolling is not exact to the pixel. */
const END_TOLERANCE = 32;

/** Scrolls to the end as content grows. Scrolling up stops this, and a new turn starts it again. */
const useScrollToEnd = (turns: number) => {
  const scroller = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const element = scroller.current;
    if (!element?.firstElementChild) return;
    let [pinned, top, height] = [true, element.scrollTop, element.scrollHeight];
    element.onscroll = () => {
      const { scrollTop, scrollHeight, clientHeight } = element;
      // The browser also scrolls up by itself, when content changes size.
      if (scrollTop < top && scrollHeight === height) pinned = false;
      if (scrollHeight - scrollTop - clientHeight < END_TOLERANCE) pinned = true;
      [top, height] = [scrollTop, scrollHeight];
    };
    // A section that the user expands must not scroll away.
    element.onclick = ({ target }) => {
      if (target instanceof Element && target.closest("summary")) pinned = false;
    };
    const observer = new ResizeObserver(() => {
      if (pinned) element.scrollTop = element.scrollHeight;
      [top, height] = [element.scrollTop, element.scrollHeight];
    });
    observer.observe(element.firstElementChild);
    return () => observer.disconnect();
  }, [turns]);
  return scroller;
};
