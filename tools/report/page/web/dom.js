// Small helpers for elements and canvases. Strings only ever become text nodes: nothing here parses HTML.

function byId(id) {
  return document.getElementById(id);
}

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function bytesElement(tag, bytes, properties = {}) {
  return element(tag, { title: plural(bytes, "byte"), ...properties }, formatBytes(bytes));
}

function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}

// The first index below count that passes the test, or count. Those that pass come after those that fail.
function firstPassing(count, test) {
  let low = 0,
    high = count;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (test(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

// Gives a function that runs the work once, in the next frame, however often it is called.
function onceAFrame(work) {
  let asked = false;
  return () => {
    if (asked) return;
    asked = true;
    requestAnimationFrame(() => {
      asked = false;
      work();
    });
  };
}

// Runs the action that a key has in the table, unless it is part of one of the browser's shortcuts.
function handleKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, key)) return;
    event.preventDefault();
    actions[key](event);
  });
}

// Clears a canvas and sizes it to its box. Drawing is then in CSS pixels.
function beginDrawing(canvas) {
  const width = canvas.clientWidth,
    height = canvas.clientHeight,
    ratio = window.devicePixelRatio;
  canvas.width = Math.round(width * ratio);
  canvas.height = Math.round(height * ratio);
  const pen = canvas.getContext("2d"),
    style = getComputedStyle(canvas);
  pen.scale(ratio, ratio);
  pen.font = `11px ${style.fontFamily}`;
  pen.textBaseline = "middle";
  return { pen, width, height, colour: (name) => style.getPropertyValue(`--${name}`).trim() };
}

// Ends on whole pixels of the screen. At a scale such as 1.5, neighbours would otherwise leave seams.
function fillColumns(pen, left, top, width, height) {
  const snap = (x) => Math.round(x * window.devicePixelRatio) / window.devicePixelRatio;
  pen.fillRect(snap(left), top, snap(left + width) - snap(left), height);
}

// The name of a colour in page.css.
function seriesColour(lane, state) {
  return `${["live", "held", "cached"][state]}-${state === HELD ? lane % 3 : lane}`;
}

function swatch(colour, shape = "") {
  const node = element("i", { className: `swatch ${shape}` });
  node.style.setProperty("--colour", `var(--${colour})`);
  return node;
}

// facts are pairs of a label and a value. x and y are in the window.
function showTip(x, y, title, facts) {
  const tip = byId("tip");
  const cells = facts.flatMap(([label, value]) => [element("dt", {}, label), element("dd", {}, value)]);
  tip.replaceChildren(element("strong", {}, title), element("dl", {}, ...cells));
  tip.hidden = false;
  const { width, height } = tip.getBoundingClientRect(),
    room = document.documentElement;
  tip.style.left = `${Math.max(4, x + 14 + width < room.clientWidth ? x + 14 : x - 14 - width)}px`;
  tip.style.top = `${Math.max(4, y + 14 + height < room.clientHeight ? y + 14 : y - 14 - height)}px`;
}

function hideTip() {
  byId("tip").hidden = true;
}
