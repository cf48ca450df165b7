// Elements are built from values and never from markup, so that user input is always treated as text.

const nodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : new Text(child)));

/** h('button.primary', {onclick}, 'Save') creates an element. The attributes are optional. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const element = document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  element.append(...nodes(children));
  element.handlers = [];
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith('on')) {
      element[name] = value;
      element.handlers.push(name);
    } else if (name === 'class') classes.push(...(value || '').split(' '));
    else if (name === 'value' && tag !== 'option' && tag !== 'progress') element.value = value ?? '';
    else if (value !== undefined && value !== null && (value !== false || name.startsWith('aria-')))
      element.setAttribute(name, value === true && !name.startsWith('aria-') ? '' : value);
  }
  element.classList.add(...classes.filter(Boolean));
  return element;
}

/** fill replaces an element's children. */
export const fill = (parent, ...children) => parent.replaceChildren(...nodes(children));

/** patch updates an element's children in place to match the given ones, so that focus, selection and open menus survive an update. */
export function patch(parent, ...children) {
  const wanted = nodes(children);
  wanted.forEach((next, i) => {
    const now = parent.childNodes[i];
    if (!now) parent.append(next);
    else if (now.nodeName !== next.nodeName || now.dataset?.key !== next.dataset?.key) now.replaceWith(next);
    else if (now instanceof Text) {
      if (now.data !== next.data) now.data = next.data;
    } else {
      for (const name of now.getAttributeNames()) if (!next.hasAttribute(name) && name !== 'open') now.removeAttribute(name);
      for (const { name, value } of next.attributes) if (now.getAttribute(name) !== value) now.setAttribute(name, value);
      for (const name of [...(now.handlers ?? []), ...(next.handlers ?? [])]) now[name] = next[name];
      now.handlers = next.handlers;
      patch(now, ...next.childNodes);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const drawings = {
  plus: 'M10 4v12M4 10h12',
  search: 'M9 3.500a5.500 5.500 0 1 0 0 11 5.500 5.500 0 0 0 0-11M13 13l4 4',
  download: 'M10 3v9M6 8.500l4 4 4-4M4 16.500h12',
  edit: 'M4 16l.8-3.600L13 4.200 15.800 7l-8.200 8.200zM11.500 5.700l2.800 2.800',
  up: 'M10 16V4.500M5.500 9 10 4.500 14.500 9',
  down: 'M6 8l4 4 4-4',
  close: 'M5.500 5.500l9 9M14.500 5.500l-9 9',
  check: 'M10 2.500a7.500 7.500 0 1 0 0 15 7.500 7.500 0 0 0 0-15M6.800 10.200l2.200 2.200 4.200-4.600',
  alert: 'M10 3 2.500 16.500h15zM10 8v4M10 14.200v.1',
  clock: 'M10 2.500a7.500 7.500 0 1 0 0 15 7.500 7.500 0 0 0 0-15M10 6v4.300l2.800 1.700',
  theme: 'M16.500 11.700A6.800 6.800 0 0 1 8.300 3.500a6.800 6.800 0 1 0 8.200 8.200',
  cluster: 'M7.500 2.500h5v4.500h-5zM2.500 13h5v4.500h-5zM12.500 13h5v4.500h-5zM10 7v3M5 13v-3h10v3',
  host: 'M3 3.500h14v5.500H3zM3 11h14v5.500H3zM6 6.200h.1M6 13.700h.1',
  camera: 'M4 5c0-2.700 12-2.700 12 0s-12 2.700-12 0v10c0 2.700 12 2.700 12 0V5M4 10c0 2.700 12 2.700 12 0',
  key: 'M6.500 10a3.300 3.300 0 1 0 .1 0M9 11l7.500-7.500M13.500 6.500l2.500 2.500',
  text: 'M4 5h12M4 10h12M4 15h7',
};

export function icon(name) {
  const make = (tag, attributes) => {
    const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
    for (const pair of Object.entries(attributes)) element.setAttribute(...pair);
    return element;
  };
  const svg = make('svg', { viewBox: '0 0 20 20', class: 'icon', 'aria-hidden': 'true' });
  svg.append(make('path', { d: drawings[name] }));
  return svg;
}

/** soon returns a function that runs work after a short delay, once for all the calls during that delay. */
export function soon(work, signal, delay = 60) {
  let timer;
  return () => {
    timer ??= setTimeout(() => {
      timer = undefined;
      if (!signal.aborted) work();
    }, delay);
  };
}

export function every(delay, work, signal) {
  const timer = setInterval(() => document.hidden || work(), delay);
  signal.addEventListener('abort', () => clearInterval(timer));
}
