import { load } from "../api.js";
import { h } from "../dom.js";
import { capital, dollars, duration, plural, spaced } from "../format.js";
import { forkButton } from "../parts/dialogs.js";
import { diff, diffLayouts } from "../parts/diff.js";
import { reasoning } from "../parts/hypotheses.js";
import { scoreTable } from "../parts/scores.js";
import { block, card, empty, facts, flagPills, loaded, pill, statusOf, titleOf, trialLink } from "../parts/ui.js";
import { runPath, trialPath } from "../router.js";
import { item, items } from "./items.js";

export function trial(run, id, section, split, place) {
  const line = run.trials.get(id);
  if (!line) return h("section.card", empty("There is no such trial", "The leaderboard lists them all."));
  const path = trialPath(run.id, id);
  const answer = load(`/api${path}`, line.changed_at);
  const mayReview = line.parent && line.scores.train != null && line.status !== "running";
  return [
    h("div.heading.minor",
      h("h2", h("span.id", id), titleOf(line), pill(statusOf(run, line)), flagPills(line)),
      h("div.actions", mayReview && h("a.button", { href: runPath(run.id, "review", id) }, "Review"), answer.value && forkButton(run, id, answer.value.not_forkable)),
    ),
    section === "items" && place ? item(run, line, split, place) : loaded(answer, (view) => details(run, line, view)),
  ];
}

function details(run, line, view) {
  const parent = run.trials.get(line.parent);
  const download = `/api${trialPath(run.id, line.id, "diff")}`;
  const pending = line.status === "running" ? "The editor has not finished." : "The trial ended before it had a patch.";
  const patch = view.commit ? diff(view.patch, { isCut: view.is_patch_cut, download, usual: "split" }) : empty("No patch", pending);
  return [
    view.reason && block([capital(view.reason), view.detail].filter(Boolean).join("\n\n"), line.status === "failed" ? "notice bad" : "notice"),
    h("div.columns",
      h("div",
        parent && card("Hypothesis", null, h("div.padded", view.hypothesis.design || view.hypothesis.mechanism ? reasoning(view.hypothesis, ["Editor's note", view.editor_note]) : h("p.muted", "None was written for this patch."))),
        parent && card("Analysis", null, h("div.padded", analysis(view))),
        Object.keys(view.edit_words).length > 0 && card("The edit", null, h("div.padded.stack", editing(view))),
        !parent && card("Goal", null, h("p.padded.prose", run.head.card.goal)),
      ),
      h("div",
        card("Scores", null, view.totals.length ? scoreTable(run.head.objective, view.totals, parent?.id, parent?.scores) : h("p.muted.padded", "It has none.")),
        card("Record", null, h("div.padded", record(run, line, view))),
      ),
    ),
    parent && card(["Change from ", trialLink(run, parent.id)], diffLayouts("split"), patch),
    items(run, line),
  ];
}

function analysis({ analysis: texts, analysis_error }) {
  if (!texts) return h("p.muted", analysis_error ? `The analyst failed: ${analysis_error}` : "None has been written.");
  return facts(...Object.entries(texts).map(([name, text]) => [capital(name), text]));
}

function editing({ edit_words, edit_steps }) {
  const step = ({ stage, action, text, result }) =>
    [h("h3", `${capital(stage)}: ${action}`), block([text, result].filter(Boolean).join("\n\n"))];
  const steps = h("details", h("summary", `The editor's last ${plural(edit_steps.length, "step")}`), h("div.stack", edit_steps.map(step)));
  return [facts(...Object.entries(edit_words)), edit_steps.length > 0 && steps];
}

function record(run, line, view) {
  return facts(
    ["Round", line.round > 0 && run.head.is_searched && h("a", { href: runPath(run.id, "rounds", line.round) }, line.round)],
    ["Carries", line.carries && trialLink(run, line.carries)],
    ["Inherited from", line.is_inherited && h("a", { href: trialPath(run.head.card.fork.parent, line.id) }, run.head.card.fork.parent)],
    ["Commit", view.commit && h("code", view.commit.slice(0, 12))],
    ["Spend", `${dollars(line.usd)}, ${duration(line.seconds)}`],
    ["Repairs", view.repairs && plural(view.repairs, "attempt")],
    ["Flags", view.flags.map((flag) => `${flag.path} (${spaced(flag.kind)})`).join("\n")],
  );
}
