"""Draws the curves that report.py sends on standard input. It runs in the environment that has matplotlib."""

import json
import sys

from matplotlib.figure import Figure


def main(path: str) -> None:
    data = json.load(sys.stdin)
    figure = Figure(figsize=(9, 0.6 + 2.7 * len(data["panels"])), layout="constrained")
    rows, legend = figure.subplots(len(data["panels"]), 2, sharey="row", squeeze=False), {}
    for row, panels in zip(rows, data["panels"], strict=True):
        row[0].set_ylabel("True score")
        for axes, panel in zip(row, panels, strict=True):
            axes.set(title=panel["title"], xlabel=panel["label"].replace("$", r"\$"))
            axes.axhline(panel["target"], color="grey", linestyle=":", linewidth=1)
            for name, points in panel["curves"].items():
                middle, low, high = zip(*points, strict=True)
                colour, width = ("black", 2.2) if name == "default" else (f"C{data['systems'].index(name)}", 1.2)
                legend[name] = axes.plot(panel["xs"], middle, color=colour, linewidth=width)[0]
                axes.fill_between(panel["xs"], low, high, color=colour, alpha=0.1, linewidth=0)
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main(sys.argv[1])
