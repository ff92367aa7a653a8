// Builds and updates elements. Text only ever becomes a text node, never markup.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function set(element, name, value) {
  // The page's policy forbids the style attribute, but not the style object.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** `h("p.quiet", {title}, ...children)`. Attributes that are null, and children that are empty, are left out. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = ["svg", "path"].includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) if (value != null) set(element, name, value);
  element.append(...present(children));
  return element;
}

/** Make `parent` hold the like of `children`, changing little, so that focus, scrolling and clicks survive. */
export function show(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old instanceof Text) old.data === fresh.data || (old.data = fresh.data);
    else if (!old.isEqualNode(fresh)) {
      for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) set(old, name, value);
      show(old, [...fresh.childNodes]);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

/** A state as a shape of its own, so that colour is never the only sign. */
export const icon = (state) => h("i.icon", { "data-state": state, "aria-hidden": true });

export const badge = (state) => h("span.badge", { "data-state": state }, icon(state), state.replace("_", " "));

/** The attributes of a control that opens a task. */
export const opens = (step, node, stack) => ({
  "data-do": "open",
  "data-step": step,
  "data-node": node ?? "",
  "data-stack": stack,
});
