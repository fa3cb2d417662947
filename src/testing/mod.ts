export { checkStream } from "./check_stream.ts";
export { firstRound } from "./first_round.ts";
export { memoryMcpLayer, type MemoryTool } from "./memory_mcp.ts";
export { memorySpoolLayer } from "../services/media/spool/media_spool.ts";
export { memoryStoreLayer } from "../services/store/store.ts";
export { type Script, type ScriptedTurn, ScriptedUpstream } from "./scripted_upstream.ts";
