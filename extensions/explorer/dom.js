// Builds elements. Text only ever enters the page as text nodes, never as markup.

/** `classes` are given without their `kp-` prefix. Children that are strings become text. */
export function element(tag, classes, ...children) {
  const node = document.createElement(tag);
  if (classes) node.className = classes.trim().replace(/\S+/g, "kp-$&");
  node.append(...children.filter(Boolean));
  return node;
}

export function button(classes, title, action, ...children) {
  const node = element("button", classes, ...children);
  node.type = "button";
  if (title) node.title = title;
  node.addEventListener("click", action);
  return node;
}

/** A menu. `groups` are `[heading, [[text, action], ...]]`, and a group may have no heading. */
export function menu(classes, label, groups) {
  const node = element("select", classes);
  node.ariaLabel = label;
  const actions = [];
  for (const [heading, items] of groups.filter(([, items]) => items.length)) {
    const parent = heading ? node.appendChild(element("optgroup", "")) : node;
    if (heading) parent.label = heading;
    for (const [text, action, selected] of items) {
      parent.append(new Option(text, actions.push(action) - 1, selected, selected));
    }
  }
  node.addEventListener("change", () => actions[node.value]?.());
  return node;
}

/** Text in which `backticks` mark code. */
export function prose(text) {
  return text.split("`").map((part, k) => (k % 2 ? element("code", "", part) : part));
}

export const count = (number) => number.toLocaleString("en-US");

/** Scrolls `pane` alone. `scrollIntoView` would move the whole notebook too. */
export function reveal(pane, node) {
  if (!node) return;
  const [outer, inner] = [pane.getBoundingClientRect(), node.getBoundingClientRect()];
  if (inner.top < outer.top || inner.bottom > outer.bottom) {
    pane.scrollTop += inner.top - outer.top - outer.height / 3;
  }
  if (inner.left < outer.left || inner.right > outer.right) {
    pane.scrollLeft += inner.left - outer.left - outer.width / 3;
  }
}
