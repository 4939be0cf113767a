import { h } from "../dom.js";
import { count, dollars, duration, interval, number, plural, signOf } from "../format.js";
import { hypotheses } from "../parts/hypotheses.js";
import { progressChart } from "../parts/progress_chart.js";
import { queue } from "../parts/queue.js";
import { solution, solveTiles } from "../parts/solve.js";
import { tree, treeLegend, treeOf } from "../parts/tree.js";
import { card, change, meter, trialLink } from "../parts/ui.js";
import { verdictBanner } from "../parts/verdict.js";
import { runPath } from "../router.js";

const TREE_COLUMNS = 12;
const PHASES = {
  seed: "Scoring the seed",
  proposing: "Proposing hypotheses",
  ranking: "Ranking hypotheses",
  trials: "Running trials",
  worth: "Measuring each change",
  verdict: "Opening the test split",
  curve: "Scoring the held-out curve",
};

export function overview(run) {
  const { head, activity } = run;
  const { round } = activity;
  const layout = treeOf(run, (trial) => !trial.is_ablation || trial.is_inherited || trial.id === head.best);
  const first = Math.max(0, layout.columns.length - TREE_COLUMNS);
  const hrefOf = (id) => `${runPath(run.id, "tree")}?node=${encodeURIComponent(id)}`;
  const roundLink = round && h("a", { href: runPath(run.id, "rounds", round.number) }, "Details");
  const hasEnded = ["finished", "budget"].includes(head.card.status);
  const note = ({ text, author }) => h("li", h("p.prose", text), h("small.muted", author));
  return [
    head.card.verdict && verdictBanner(head.card.verdict, head.verdict_words, head.card.gain, hasEnded && h("small.muted", head.reason)),
    h("div.tiles", tiles(run)),
    activity.phase && now(run),
    head.solve ? solution(run) : h("div.columns",
      progressChart(run),
      card(round ? `Round ${round.number}'s hypotheses` : "Hypotheses", roundLink, hypotheses(run, round, {})),
    ),
    card("Trajectory", treeLegend(), tree(run, layout, { first, count: TREE_COLUMNS, hrefOf })),
    head.queue.length > 0 && queue(run),
    head.notes.length > 0 && card("Notes", null, h("ul.rows", head.notes.map(note))),
  ];
}

const tile = (name, value, note, bar) => h("div.tile", h("span.muted", name), h("b", value), h("small.muted", note), bar);

function tiles(run) {
  const { card: { gain, trials, usd, unconfirmed_usd, verdict }, budget, objective, sizes, seconds, tokens, best, is_searched } = run.head;
  const [before, after] = ["seed", best].map((id) => run.trials.get(id)?.scores.dev);
  const hasRisen = best !== "seed" && before != null && after != null;
  const sealed = sizes.test ? ["Sealed", `${plural(sizes.test, "item")}, opened at the verdict`] : ["None", "There is no test split"];
  const tested = gain?.split === "test" ? [change(gain.mean, verdict === "improved" ? 1 : 0), gain.low == null ? interval(gain) : `95% interval ${interval(gain)}`] : null;
  const unconfirmed = unconfirmed_usd ? `, and up to ${dollars(unconfirmed_usd)} unconfirmed` : "";
  const results = run.head.solve ? solveTiles(run).map((each) => tile(...each)) : [
    tile(`Best dev ${objective.metric}`, number(after), hasRisen ? [trialLink(run, best), ", ", change(after - before, signOf(objective)), " on the seed"] : "The seed's"),
    tile("Gain on test", ...(tested ?? (verdict && sizes.test ? ["–", "The verdict was cut short"] : sealed))),
  ];
  return [
    ...results,
    is_searched
      ? tile("Trials", count(trials), `of ${count(budget.trials)}, in ${plural(run.head.rounds, "round")}`, meter(trials, budget.trials, "Trials"))
      : tile("Trials", count(trials), "One for each patch"),
    tile("Spend", dollars(usd), `of ${dollars(budget.usd)}, ${plural(tokens, "token")}${unconfirmed}`, meter(usd + unconfirmed_usd, budget.usd, "Spend")),
    tile("Time", duration(seconds), `of ${duration(60 * budget.minutes)}`, meter(seconds, 60 * budget.minutes, "Time")),
  ];
}

function now(run) {
  const { phase, stages } = run.activity;
  const rows = stages.filter((stage) => run.trials.has(stage.trial)).map((stage) => {
    const { title, parent } = run.trials.get(stage.trial);
    return h("li", { "data-trial": stage.trial }, h("p.clip", trialLink(run, stage.trial), " ", parent && title), stepper(stage, run.head.sizes));
  });
  return card("Now", h("span.phase", PHASES[phase]), h("ul.stages", rows.length ? rows : h("li.muted", "No trial is running.")));
}

function stepper({ trial, stage, items_done, items }, sizes) {
  const names = stage === "test" ? ["test"] : [...(trial === "seed" ? [] : ["edit"]), "train", ...(sizes.dev ? ["dev"] : [])];
  const step = (name, place) => {
    const isHere = name === stage;
    const share = isHere ? (items ? items_done / items : 0) : Number(place < names.indexOf(stage));
    return h("li", { "aria-current": isHere && "step" }, meter(share, 1, name), name, isHere && items > 0 && ` ${count(items_done)}/${count(items)}`);
  };
  return h("ol.stepper", names.map(step));
}
