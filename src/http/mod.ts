export { router } from "./router.ts";
export { toWebHandler, type WebHandler } from "./web_handler.ts";
