// Building and updating the page. Strings only ever become text nodes and attribute values, never markup.

const SVG_TAGS = new Set(["svg", "svg:a", "path", "rect", "text", "title"]);
const HANDLERS = ["onclick", "onsubmit", "onchange", "oninput", "onkeydown"];

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** h("a.quiet", {href}, "text"). The attributes may be left out. `key` tells an element from its siblings. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.replace("svg:", ""))
    : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (value === false || value == null) continue;
    else element.setAttribute(name === "key" ? "data-key" : name, value === true ? "" : value);
  }
  if (attributes["data-open"]) element.open = true; // at first, and then it is the reader's to close
  if (classes.length) element.classList.add(...classes);
  element.append(...present(children));
  return element;
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0] ?? ""}`;

/** Makes `parent` hold `children`. Elements that stay keep their focus, scrolling, selection and typed text. */
export function patch(parent, ...children) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const pairs = present(children).map((wanted) => [spare.get(identity(wanted))?.shift(), wanted]);
  for (const unused of [...spare.values()].flat()) unused.remove();
  pairs.forEach(([kept, wanted], index) => {
    const node = kept ?? wanted;
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
    if (kept) update(kept, wanted);
  });
}

function update(kept, wanted) {
  if (kept.nodeType === Node.TEXT_NODE) {
    if (kept.data !== wanted.data) kept.data = wanted.data;
    return;
  }
  const [was, is] = [kept, wanted].map(givenValue);
  for (const name of kept.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && name !== "open") kept.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (kept.getAttribute(name) !== value && name !== "open") kept.setAttribute(name, value);
  }
  for (const name of HANDLERS) kept[name] = wanted[name];
  patch(kept, [...wanted.childNodes]);
  // What was typed or chosen stays, until the view gives the control another value, as after Back.
  const property = kept.type === "checkbox" ? "checked" : "value";
  if (was !== is && kept[property] !== is) kept[property] = is;
}

function givenValue(element) {
  if (element.matches("select")) return [...element.options].find((option) => option.defaultSelected)?.value ?? "";
  return element.type === "checkbox" ? element.defaultChecked : element.defaultValue;
}
