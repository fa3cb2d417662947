// The baseline: the least that a gateway can do. It parses, renumbers and writes each event.
import { Agent, createServer, request } from "node:http";

const [port, upstream] = process.argv.slice(2);
const agent = new Agent({ keepAlive: true });

const relay = (answer, response) => {
  let rest = "";
  let number = 0;
  response.writeHead(200, { "content-type": "text/event-stream" });
  answer.setEncoding("utf8").on("end", () => response.end()).on("data", (text) => {
    const frames = (rest + text).split("\n\n");
    rest = frames.pop();
    let out = "";
    for (const frame of frames) {
      const event = JSON.parse(frame.slice(frame.indexOf("data: ") + 6));
      event.sequence_number = number++;
      out += `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`;
    }
    response.write(out);
  });
};

createServer((incoming, response) => {
  const pieces = [];
  incoming.on("data", (piece) => pieces.push(piece)).on("end", () => {
    const body = JSON.stringify(JSON.parse(Buffer.concat(pieces).toString()));
    const options = { method: "POST", agent, headers: { "content-type": "application/json" } };
    const call = request(`${upstream}/responses`, options, (answer) => relay(answer, response));
    call.on("error", () => response.destroy()).end(body);
    response.on("close", () => response.writableEnded || call.destroy());
  });
}).listen(Number(port), "127.0.0.1");
