// Loaded into each gateway's process, to report its CPU time and memory on request.
import { monitorEventLoopDelay } from "node:perf_hooks";

let imageJobs = 0;
const delays = monitorEventLoopDelay({ resolution: 1 });

process.on("message", async (message) => {
  if (message === "watchImages") {
    const { default: sharp } = await import("sharp");
    // It fires once as a job is queued, and once as it leaves the queue.
    sharp.queue.on("change", () => imageJobs += 0.5);
  }
  const longestPause = delays.max / 1e6;
  delays.reset();
  if (message === "watchPauses") delays.enable();
  const { user, system } = process.cpuUsage();
  const rss = process.memoryUsage.rss();
  const peakRss = process.resourceUsage().maxRSS * 1024;
  process.send({ cpu: user + system, rss, peakRss, imageJobs, longestPause });
});
process.on("disconnect", () => process.kill(process.pid));
