/**
 * Focuses an element, but only if what had the focus has been removed, hidden or disabled. The
 * keyboard would otherwise start again at the top of the page.
 */
export const restoreFocus = (element: HTMLElement | null | undefined): void => {
  const active = document.activeElement;
  if (!active?.checkVisibility() || active.matches("body, :disabled")) element?.focus();
};
