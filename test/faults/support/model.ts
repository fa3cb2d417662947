import { encodeAnswer } from "../../../src/testing/script.ts";
import { refusal, startModel } from "../../support/model.ts";

const GARBAGE = [
  'data: {"choices":[{"del\n\n',
  "data: null\n\n",
  "<html>\0\xff</html>",
  "data: [7]\n\n",
];

/** A model that follows the tasks' plans. A round goes wrong only the first time that it is asked. */
export function startFaultyModel(tasks, { count, breakSomething }) {
  const asked = new Set();
  return startModel((body) => {
    const prompt = JSON.stringify(body.messages ?? body.input);
    const task = tasks[[...prompt.matchAll(/Task (\d+)\./g)].at(-1)[1]];
    // So a prompt that has lost a call gets that call again.
    const round = task.rounds.find(({ calls: [call] }) =>
      !call || !prompt.includes(`"${call.arguments.token}\\"`)
    );
    const answer = { reasoning: "Hm.", text: ["One, ", "two, ", "three."], calls: round.calls };
    if (asked.has(round)) return answer;
    asked.add(round);
    count(`model ${round.model}`);
    breakSomething(round.breaks);

    const whole = encodeAnswer(task.api, answer);
    const cutAt = Math.floor(whole.length * task.patience / 13);
    const [start, rest] = [whole.slice(0, cutAt), whole.slice(cutAt)];
    return {
      well: answer,
      cuts: (response) => response.write(start, () => response.destroy()),
      ends: (response) => response.end(start),
      stalls: (response) => task.n % 2 === 0 && response.write(start),
      garbles: (response) => response.end(start + GARBAGE[task.n % GARBAGE.length] + rest),
      throttles: { ...refusal(429, "Slow down."), headers: { "retry-after": "0" } },
      crashes: refusal(500, "Out of memory."),
    }[round.model];
  });
}
