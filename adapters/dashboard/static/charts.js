// Small SVG charts, which start at zero and stretch to their box.

import { h } from "./dom.js";

const HEIGHT = 40;
const FEWEST_POINTS = 6;
const frame = (width, label) => ({ viewBox: `0 0 ${width} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label });

/** A line that ends at the right edge. A null leaves a gap. */
export function sparkline(values, label) {
  const shown = [...Array(Math.max(0, FEWEST_POINTS - values.length)).fill(null), ...values];
  const top = Math.max(...shown.map((value) => value ?? 0)) * 1.15 || 1;
  const runs = [[]];
  shown.forEach((value, x) => {
    if (value == null) runs.push([]);
    else runs.at(-1).push([x, (HEIGHT - 2 - (value / top) * (HEIGHT - 4)).toFixed(1)]);
  });
  const drawn = runs.filter((run) => run.length > 1);
  const area = drawn.map((run) => `M${run[0][0]},${HEIGHT} L${run.join(" L")} V${HEIGHT} Z`);
  return h("svg.chart", frame(shown.length - 1, label),
    h("path.axis", { d: `M0,${HEIGHT} H${shown.length}` }),
    h("path.area", { d: area.join(" ") }),
    h("path.line", { d: drawn.map((run) => `M${run.join(" L")}`).join(" ") }),
  );
}

/** Each bar is {value, title}. One below zero hangs from the line. */
export function bars(items, label) {
  const values = items.map((item) => item.value);
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const y = (value) => (low === high ? HEIGHT : ((high - value) / (high - low)) * HEIGHT);
  return h("svg.chart.tall", frame(items.length, label),
    items.map(({ value, title }, x) =>
      h("rect", { class: value < 0 ? "below" : "above", x: x + 0.12, width: 0.76, y: y(Math.max(0, value)), height: Math.abs(y(value) - y(0)) },
        h("title", title),
      ),
    ),
    h("path.axis", { d: `M0,${y(0)} H${items.length}` }),
  );
}
