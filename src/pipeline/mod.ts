export { parse } from "./stages/parse.ts";
export { reorder } from "./stages/reorder.ts";
export { intercept } from "./stages/intercept.ts";
export { execute } from "./stages/execute.ts";
export { budget } from "./stages/budget.ts";
export { compact } from "./stages/compact.ts";
export { emit } from "./stages/emit/mod.ts";
export type {
  BudgetedEvent,
  CompactedEvent,
  ExecutedEvent,
  InterceptedEvent,
  LoopEvent,
  OrderedEvent,
} from "./events.ts";
export type { ModelEvent } from "../domain/protocols/events.ts";
export type { Job } from "./job.ts";
export type { Round } from "./round.ts";
