// The pool's throughput over the last minute.

import { byId, setText } from "../dom.js";

const SECONDS = 60;
const LEAST_PEAK = 10;

let points = [];
let last = null;

// `tokens` is the total so far, or null if the server did not say.
export function plot(tokens) {
  const now = performance.now() / 1000;
  const rate = last && tokens !== null ? Math.max(0, tokens - last.tokens) / (now - last.now) : 0;
  last = tokens === null ? null : { tokens, now };
  points = [...points.filter(([time]) => time > now - SECONDS), [now, rate]];
  const peak = Math.max(...points.map(([, each]) => each));
  const place = ([time, each]) => `${SECONDS + time - now},${99 - (95 * each) / Math.max(LEAST_PEAK, peak)}`;
  const line = [[now - SECONDS, 0], [points[0][0], 0], ...points].map(place).join(" ");
  byId("plot").querySelector("polyline").setAttribute("points", line);
  byId("plot").querySelector("polygon").setAttribute("points", `0,100 ${line} ${SECONDS},100`);
  setText(byId("rate"), tokens === null ? "" : `${Math.round(rate)} tokens/s`);
  setText(byId("peak"), `peak ${Math.round(peak)}`);
}
