// The ranked diffs beside all that a decision on them needs.

import { load } from "../api.js";
import { h } from "../dom.js";
import { capital, count, dollars, duration, interval, number, plural, signOf, spaced, spent } from "../format.js";
import { changedItems } from "../parts/changed_items.js";
import { curve } from "../parts/curve.js";
import { decision } from "../parts/decision.js";
import { diff, diffLayouts, lineCounts } from "../parts/diff.js";
import { reasoning } from "../parts/hypotheses.js";
import { scoreTable } from "../parts/scores.js";
import { table } from "../parts/table.js";
import { card, change, empty, facts, loaded, pill, trialLink } from "../parts/ui.js";
import { verdictBanner } from "../parts/verdict.js";
import { runPath, trialPath } from "../router.js";

export function review(run, chosen) {
  const { card: { status, verdict }, best, decisions } = run.head;
  const ended = [...run.trials.values()].filter((trial) => trial.status !== "running").length;
  const version = [status, verdict, best, decisions, ended].join();
  const usual = load(`/api${runPath(run.id, "review")}`, version);
  const isUsual = !chosen || !usual.value || usual.value.candidates.some((each) => each.trial === chosen);
  const answer = isUsual ? usual : load(`/api${runPath(run.id, "review")}?trial=${encodeURIComponent(chosen)}`, version);
  return loaded(answer, (dossier) => {
    const candidate = dossier.candidates.find((each) => each.trial === chosen) ?? dossier.candidates[0];
    return candidate ? page(run, dossier, candidate, version) : nothing(dossier);
  });
}

function nothing({ verdict, verdict_words, status }) {
  const why = status === "running" ? "A trial appears here once it has been scored." : "No trial was scored. The failure index says why.";
  return [verdict && verdictBanner(verdict, verdict_words), h("section.card", empty("Nothing to review", why))];
}

function page(run, dossier, candidate, version) {
  const kind = candidate.is_gain_shown ? "improved" : dossier.verdict === "improved" ? "no_gain_shown" : dossier.verdict;
  const words = dossier.verdict ? candidate.verdict_words : "These scores are from data that the search has used, so they may flatter the change.";
  const download = `/api${trialPath(run.id, candidate.trial, "diff")}`;
  const { patch } = candidate;
  const title = ["Change from the seed ", h("span.muted", ` ${plural(patch.file_count, "file")}, `), lineCounts(patch)];
  const seedScores = Object.fromEntries(dossier.seed_scores.map(({ split, score }) => [split, score]));
  return [
    verdictBanner(kind, words, candidate.gain, h("small.muted", dossier.openings_words)),
    h("nav.candidates", { "aria-label": "Candidates, best first" }, dossier.candidates.map((each, place) => tab(run, each, place, each === candidate))),
    h("div.columns",
      h("div",
        steps(run, dossier, candidate),
        card(title, diffLayouts("unified"), diff(patch.text, { isCut: patch.is_cut, download, usual: "unified" })),
        changedItems(candidate),
        curve(run),
      ),
      h("div.side",
        decision(run, dossier, candidate, version),
        card("Scores", null, scoreTable(dossier.objective, candidate.scores, "seed", seedScores)),
        flags(candidate, dossier),
        cost(dossier, candidate),
        card("Take away", null, h("div.padded.stack", h("p.muted", dossier.origin_words), downloads(run, download))),
      ),
    ),
  ];
}

function tab(run, candidate, place, isChosen) {
  const { trial, gain, scores, patch, decision: decided } = candidate;
  const last = scores.findLast((score) => score.split !== "test");
  const figure = gain ? [change(gain.mean, candidate.is_gain_shown ? 1 : 0), ` on ${gain.split}`] : last && `${last.split} ${number(last.score)}`;
  return h("a", { href: runPath(run.id, "review", trial), "aria-current": isChosen && "true", title: candidate.title },
    h("span.spread", h("span", h("span.rank", place + 1), " ", h("b", trial)), decided ? pill(decided.decision) : candidate.is_smallest && pill("promoted", "smallest")),
    h("span.clip", candidate.title),
    h("small.spread.muted", h("span", figure), lineCounts(patch)),
  );
}

function steps(run, dossier, candidate) {
  const step = (each) =>
    h("li", h("details", { open: candidate.steps.length === 1 },
      h("summary", h("span.id", each.trial), h("span.title", each.title), worth(each)),
      reasoning(each, ["Reflection", each.reflection], ["Without it", each.worth?.reason], ["Trial", trialLink(run, each.trial)]),
    ));
  return card("The hypotheses behind it", candidate.steps_left_out > 0 && h("span.muted", `${count(candidate.steps_left_out)} earlier ones are left out`),
    h("ol.rows.steps", candidate.steps.map(step)),
    [dossier.worth_of, dossier.smallest].includes(candidate.trial) && h("footer.muted.prose", dossier.worth_words.at(-1)),
  );
}

function worth({ dev_gain, worth: measured }) {
  const gain = measured?.gains.dev;
  const added = dev_gain != null && h("small.muted", change(dev_gain, 0), " on dev when added");
  if (gain) return h("span.worth", h("span", "worth ", change(gain.mean, gain.low > 0 ? 1 : 0), h("span.muted", ` (${interval(gain)})`)), added);
  return h("span.worth", measured && h("span.muted", measured.outcome === "needed" ? "needed by later changes" : "worth not measured"), added);
}

function flags(candidate, { sandbox }) {
  const found = candidate.flags.map((flag) => h("li.spread", h("code.prose", flag.path), pill("flag", spaced(flag.kind))));
  const unconfined = sandbox === "none" && h("li.bad", "Candidates ran with no sandbox.");
  const clean = h("p.padded.muted", "None. Nothing outside the scope was touched.");
  return card("Flags", found.length > 0 && h("span.muted", "these edits were not kept"), found.length || unconfined ? h("ul.rows", unconfined, found) : clean);
}

function cost({ spend, budget_usd, usd_by_role, seed_scores, objective }, candidate) {
  const after = candidate.scores.findLast((score) => seed_scores.some(({ split }) => split === score.split));
  const before = seed_scores.find(({ split }) => split === after?.split);
  const names = Object.keys(after?.metrics ?? {}).filter((name) => name !== objective.metric && (after.metrics[name] || before.metrics[name]));
  const columns = [
    { name: `Each ${after?.split} item`, cell: (name) => name },
    { name: "seed", kind: "right", cell: (name) => h("span.muted", number(before.metrics[name])) },
    { name: "This", kind: "right", cell: (name) => change(after.metrics[name] - before.metrics[name], signOf(objective, name), () => number(after.metrics[name])) },
  ];
  const roles = Object.entries(usd_by_role).filter(([, usd]) => usd).map(([role, usd]) => [capital(role), dollars(usd)]);
  return card("Cost", h("span.muted", `${spent(spend)} of ${dollars(budget_usd)}`),
    h("div.padded", facts(["This change", dollars(candidate.usd)], ...roles, ["The run", `${plural(spend.tokens, "token")}, ${duration(spend.seconds)}`])),
    names.length > 0 && table(columns, names),
  );
}

function downloads(run, patch) {
  const link = (href, name) => h("a.button", { href, download: true }, name);
  const report = (format, name) => link(`/api${runPath(run.id, "report")}?format=${format}`, name);
  return h("div.actions", link(patch, "Patch"), report("html", "Report"), report("md", "Markdown"), report("csv", "CSV"));
}
