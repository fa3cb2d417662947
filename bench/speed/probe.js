// Loaded into each gateway's process, to report its CPU time and memory on request.
let imageJobs = 0;

process.on("message", async (message) => {
  if (message === "watchImages") {
    const { default: sharp } = await import("sharp");
    // It fires once as a job is queued, and once as it leaves the queue.
    sharp.queue.on("change", () => imageJobs += 0.5);
  }
  const { user, system } = process.cpuUsage();
  const peakRss = process.resourceUsage().maxRSS * 1024;
  process.send({ cpu: user + system, rss: process.memoryUsage.rss(), peakRss, imageJobs });
});
process.on("disconnect", () => process.kill(process.pid));
