// Keeps the focus from being lost, which would send the keyboard back to the top of the page.

/** For a button that may go when it is clicked: the focus moves to `element`, and is not lost. */
export const moveFocusTo = (element: HTMLElement | null | undefined): void => {
  if (element?.hasAttribute("tabindex") === false) element.tabIndex = -1;
  element?.focus({ preventScroll: true });
};

/** Focuses an element, but only if what had the focus has been removed, hidden or disabled. */
export const restoreFocus = (element: HTMLElement | null | undefined): void => {
  const active = document.activeElement;
  if (!active?.checkVisibility() || active.matches("body, :disabled")) element?.focus();
};
