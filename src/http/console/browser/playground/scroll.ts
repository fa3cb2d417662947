import type { RefObject } from "preact";
import { useEffect, useRef } from "preact/hooks";

/** Scrolling is not exact to the pixel. */
const END_TOLERANCE = 32;

/** Scrolls to the end as content grows. Scrolling up stops this, and a new turn starts it again. */
export const useScrollToEnd = (lastTurn: number | undefined): RefObject<HTMLDivElement | null> => {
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
      if (target instanceof Element && target.closest("summary, .earlier")) pinned = false;
    };
    const observer = new ResizeObserver(() => {
      if (pinned) element.scrollTop = element.scrollHeight;
      [top, height] = [element.scrollTop, element.scrollHeight];
    });
    observer.observe(element.firstElementChild);
    observer.observe(element);
    return () => observer.disconnect();
  }, [lastTurn]);
  return scroller;
};
