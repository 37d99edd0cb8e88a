// Building the page. Text only ever becomes a text node, so a user's text is never markup.

/** An element, as in `h("p.hint", {title: "…"}, "text", child)`. Empty children are skipped. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(rest));
  return element;
}

function present(children) {
  return children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
}

/** Fill `container` anew if what it depends on has changed, and keep the keyboard's place. */
export function paint(container, dependsOn, build) {
  const signature = JSON.stringify(dependsOn ?? null);
  if (container.signature === signature) return;
  container.signature = signature;
  const focused = container.contains(document.activeElement) && document.activeElement;
  container.replaceChildren(...present([build()]));
  if (focused) {
    const twin = focused.name && container.querySelector(`[name="${CSS.escape(focused.name)}"]`);
    if (!twin) return;
    twin.focus();
    if (focused.type === "text") twin.setSelectionRange(focused.selectionStart, focused.selectionEnd);
  }
}

export function button(selector, text, onclick, attributes = {}) {
  return h(`button${selector}`, { type: "button", onclick, ...attributes }, text);
}

export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

let toastTimer;

/** A passing word, perhaps with a button. It stands above any dialog. */
export function toast(text, action) {
  const box = document.getElementById("toast");
  (document.querySelector("dialog[open]") ?? document.body).append(box);
  box.replaceChildren(h("p", text, action));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => box.replaceChildren(), action ? 12000 : 2500 + 40 * text.length);
}

/** A handler whose failure is told to the user. */
export function telling(work) {
  return async (...given) => {
    try {
      await work(...given);
    } catch (error) {
      toast(error.message);
    }
  };
}

export function chooseFile(use) {
  h("input", { type: "file", onchange: (event) => use(event.target.files[0]) }).click();
}
