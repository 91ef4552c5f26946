// A job's tasks, each to the right of those that it needs.

import { h } from "../dom.js";
import { toneOf } from "../parts.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y, MARGIN] = [176, 44, 48, 12, 16];
const LONGEST_NAME = 20;
const FEWEST_COLUMNS = 4;

/** The columns of the tasks that need or are needed. Within one, a task stands near what it needs. */
function columnsOf(tasks) {
  const byName = new Map(tasks.map((task) => [task.name, task]));
  const depths = new Map();
  const depthOf = (task) => {
    if (!depths.has(task)) depths.set(task, Math.max(0, ...task.needs.map((name) => 1 + depthOf(byName.get(name)))));
    return depths.get(task);
  };
  const [columns, rows] = [Object.values(Object.groupBy(tasks, depthOf)), new Map()];
  const pull = (task) => task.needs.reduce((sum, name) => sum + rows.get(name), 0) / (task.needs.length || 1);
  for (const column of columns) column.sort((a, b) => pull(a) - pull(b)).forEach((task, row) => rows.set(task.name, row));
  return columns;
}

/** Each task's corner, by its name. Those that stand alone fill rows below the others. */
function placesOf(tasks) {
  const needed = new Set(tasks.flatMap((task) => task.needs));
  const { true: linked = [], false: alone = [] } = Object.groupBy(tasks, (task) => needed.has(task.name) || task.needs.length > 0);
  const columns = columnsOf(linked);
  const [across, below] = [Math.max(FEWEST_COLUMNS, columns.length), Math.max(0, ...columns.map((column) => column.length))];
  const corner = (column, row) => ({ x: MARGIN + column * (WIDTH + GAP_X), y: MARGIN + row * (HEIGHT + GAP_Y) });
  return new Map([
    ...columns.flatMap((column, x) => column.map((task, y) => [task.name, corner(x, y)])),
    ...alone.map((task, index) => [task.name, corner(index % across, below + Math.floor(index / across))]),
  ]);
}

/** `addressOf` gives a task's address, and `chosen` is the name of the one that is open. */
export function graph(tasks, chosen, addressOf) {
  const places = placesOf(tasks);
  const edge = (task, need) => {
    const [from, to] = [places.get(need), places.get(task.name)];
    const [x1, y1, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.y + HEIGHT / 2];
    // It runs in the gap between two rows, so that it does not seem to touch the tasks that it passes.
    const lane = to.x - x1 > GAP_X ? to.y + HEIGHT + GAP_Y / 2 : null;
    const bend = (x, a, b) => `C${x + GAP_X / 2},${a} ${x + GAP_X / 2},${b} ${x + GAP_X},${b}`;
    const way = lane ? `${bend(x1, y1, lane)} H${to.x - GAP_X} ${bend(to.x - GAP_X, lane, y2)}` : bend(x1, y1, y2);
    return h("path", { class: [need, task.name].includes(chosen) && "chosen", d: `M${x1},${y1} ${way}` });
  };
  const node = (task) => {
    const { x, y } = places.get(task.name);
    const letters = [...task.name];
    const doing = [task.state, task.step, task.attempts > 1 && `try ${task.attempts}`].filter(Boolean).join(" · ");
    return h("svg:a.task", { key: task.name, class: toneOf(task.state), href: addressOf(task), "aria-label": `${task.name}: ${task.state}`, "aria-current": task.name === chosen && "true" },
      h("title", task.name),
      h("rect", { x, y, width: WIDTH, height: HEIGHT, rx: 7 }),
      h("text.name", { x: x + 12, y: y + 18 }, letters.length > LONGEST_NAME ? `${letters.slice(0, LONGEST_NAME - 1).join("")}…` : task.name),
      h("text.state", { x: x + 12, y: y + 35 }, doing),
    );
  };
  const extent = (axis, length) => Math.max(...[...places.values()].map((place) => place[axis])) + length + MARGIN;
  return h("div.graph", { role: "group", "aria-label": "Graph", tabindex: 0 },
    h("svg", { width: extent("x", WIDTH), height: extent("y", HEIGHT) }, tasks.map((task) => task.needs.map((need) => edge(task, need))), tasks.map(node)),
  );
}
