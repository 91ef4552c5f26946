// Lists that keep their order while you look at them, so that nothing slides under the pointer.

import { redraw } from "./actions.js";
import { h } from "./dom.js";

const places = new Map(); // by list: its items, by their keys

/** An item that has left keeps its place, marked `gone`, and a new one joins at the end. */
export function steady(list, items, keyOf) {
  const known = new Map([...(places.get(list) ?? [])].map(([key, item]) => [key, { ...item, gone: true }]));
  for (const item of items) known.set(keyOf(item), item);
  places.set(list, known);
  return [...known.values()];
}

export const forgetPlaces = () => places.clear();

export function clearing(items) {
  const clear = () => {
    forgetPlaces();
    redraw();
  };
  return h("button", { onclick: clear, disabled: !items.some((item) => item.gone) }, "Clear those that are over");
}
