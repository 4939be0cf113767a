import { h } from "../dom.js";
import { interval, number, signed } from "../format.js";

const TITLES = { improved: "Improved", no_gain_shown: "No gain shown", in_sample: "In-sample only", model_judged: "Model-judged" };

/** `words` is the server's sentence, which opens with its own title. */
export function verdictBanner(kind, words, gain, ...more) {
  const sentence = words.replace(/^(Improved|Improved in-sample only|No gain shown|In-sample only|Model-judged): /, "");
  return h("section.verdict", { class: kind, "aria-label": "Verdict" },
    h("div", h("h2", TITLES[kind] ?? "No verdict yet"), h("p", sentence), more),
    gain?.low != null && gain.high > gain.low && intervalPlot(gain),
  );
}

/** The interval beside zero, which is all that the verdict asks about. */
function intervalPlot(gain) {
  const [low, high] = [Math.min(0, gain.low), Math.max(0, gain.high)];
  const at = (value) => `${8 + (80 * (value - low)) / (high - low)}%`;
  const isClearOfZero = Math.abs(gain.mean) > 0.25 * (high - low);
  return h("svg.interval", { role: "img", "aria-label": `Gain ${number(gain.mean)}, 95% interval ${interval(gain)}` },
    h("line.axis", { x1: 0, x2: "100%", y1: 28, y2: 28 }),
    h("line.zero", { x1: at(0), x2: at(0), y1: 20, y2: 36 }),
    h("line.range", { x1: at(gain.low), x2: at(gain.high), y1: 28, y2: 28 }),
    h("circle", { cx: at(gain.mean), cy: 28, r: 5.5 }),
    h("text.mean", { x: at(gain.mean), y: 14 }, signed(gain.mean)),
    h("text", { x: at(0), y: 50 }, "0"),
    isClearOfZero && h("text", { x: at(gain.mean), y: 50 }, interval(gain)),
  );
}
