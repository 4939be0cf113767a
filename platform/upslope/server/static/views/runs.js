import { h } from "../dom.js";
import { count, interval, moment, spent } from "../format.js";
import { sortableTable } from "../parts/table.js";
import { change, command, empty, fromTo, matching, pill, searchBox } from "../parts/ui.js";
import { param, runPath, withParams } from "../router.js";

const LISTED = 200;
export const runsLimit = () => Math.min(100000, Math.max(LISTED, Math.trunc(Number(param("limit"))) || 0));

function name(card) {
  const about = card.fork ? `Fork of ${card.fork.parent} at ${card.fork.trial}. ${card.fork.note}` : card.goal;
  return [h("a.strong", { href: runPath(card.run) }, card.run), h("small.clip.muted", about)];
}

function gain({ gain: value, verdict }) {
  return value ? [change(value.mean, verdict === "improved" ? 1 : 0), h("small.muted", value.low == null ? "" : interval(value))] : "–";
}

function decision(card) {
  if (card.decision) return pill(card.decision);
  return card.verdict === "improved" ? h("a", { href: runPath(card.run, "review") }, "Review") : "–";
}

const COLUMNS = [
  { name: "Run", kind: "wide", cell: name, sortBy: (card) => card.run },
  { name: "Status", cell: (card) => pill(card.status), sortBy: (card) => card.status },
  { name: "Verdict", cell: (card) => (card.verdict ? [pill(card.verdict), card.self_reported && h("small.muted", "self-reported")] : "–"), sortBy: (card) => card.verdict },
  { name: "Seed → best", kind: "right", cell: (card) => (card.best == null ? "–" : [fromTo(card.seed, card.best), h("small.muted", `on ${card.split}`)]) },
  { name: "Gain", kind: "right", cell: gain, sortBy: (card) => card.gain?.mean, best: -1 },
  { name: "Trials", kind: "right", cell: (card) => count(card.trials), sortBy: (card) => card.trials, best: -1 },
  { name: "Spend", kind: "right", cell: (card) => spent(card), sortBy: (card) => card.usd, best: -1 },
  { name: "Started", cell: (card) => [moment(card.started_at), h("small.muted", card.owner)], sortBy: (card) => card.started_at, best: -1 },
  { name: "Decision", cell: decision, sortBy: (card) => card.decision },
];

export function runs(cards) {
  const found = matching(cards, (card) => [card.run, card.goal, card.owner, card.status, card.verdict, card.decision].join(" "));
  const none = empty("No runs yet", "A run appears here as soon as it starts. To see one:", command("upslope demo"));
  const older = h("a", { href: withParams({ limit: 5 * runsLimit() }) }, "Load older runs");
  return [
    h("div.heading", h("h1", "Runs"), cards.length > 0 && searchBox("Filter runs")),
    h("section.card", found.length ? sortableTable(COLUMNS, found) : cards.length ? empty("No run matches", "Try fewer words.") : none),
    cards.length >= runsLimit() && h("p.muted", `These are the newest ${count(cards.length)}. `, older),
  ];
}
