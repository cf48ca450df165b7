// Resources as plain values: reading and writing by path, comparing, and YAML.
import { toJSON } from './json.js';

export const isMap = (value) => typeof value === 'object' && value !== null && !Array.isArray(value);
export const own = (value, key) => (value && Object.hasOwn(value, key) ? value[key] : undefined);
export const read = (value, path) => path.reduce(own, value);
export const keysOf = (...maps) => [...new Set(maps.flatMap((map) => Object.keys(map ?? {})))];

/** The maps that write has created on the path to a value. */
const implied = new WeakSet();

/**
 * write sets a value, or removes it if it is undefined. A map that was created only to hold the value is removed with it.
 * Any other map is kept, because an empty one can be meaningful: `healthCheck: {}` turns remediation on.
 */
export function write(root, [key, ...rest], value) {
  if (rest.length) {
    let inner = own(root, key);
    if (inner === undefined || inner === null) {
      if (value === undefined) return;
      inner = typeof rest[0] === 'number' ? [] : {};
      implied.add(inner);
    }
    write(inner, rest, value);
    value = implied.has(inner) && !Object.keys(inner).length ? undefined : inner;
  }
  if (value === undefined) delete root[key];
  else Object.defineProperty(root, key, { value, writable: true, enumerable: true, configurable: true });
}

/** isBookkeeping reports whether a label or annotation is managed by software, and so is not changed by an update. */
export const isBookkeeping = (key) =>
  (key.startsWith('slipway.dev/') && key !== 'slipway.dev/paused') || key === 'kubectl.kubernetes.io/last-applied-configuration';

/** editable returns the parts of a resource that users edit. */
export function editable({ apiVersion, kind, metadata, spec = {} }) {
  const object = { apiVersion, kind, metadata: { name: metadata.name }, spec: structuredClone(spec) };
  write(object, ['metadata', 'namespace'], metadata.namespace);
  for (const part of ['labels', 'annotations']) {
    for (const [key, value] of Object.entries(metadata[part] ?? {})) {
      if (!isBookkeeping(key)) write(object, ['metadata', part, key], value);
    }
  }
  return object;
}

/** same compares deeply. The order of a list's items matters, and the order of a map's keys does not. */
export function same(a, b) {
  if (isMap(a) && isMap(b)) return keysOf(a, b).every((key) => same(own(a, key), own(b, key)));
  if (Array.isArray(a) && Array.isArray(b)) return a.length === b.length && a.every((item, i) => same(item, b[i]));
  return a === b;
}

// JSON allows these characters in a string. YAML rejects them, or reads them as line breaks.
const notForYAML = /[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g;

function scalar(value, indent) {
  if (typeof value !== 'string') return toJSON(value);
  if (/^[A-Za-z/][\w./@=+-]*( [\w./@=+-]+)*$/.test(value) && !/^(true|false|yes|no|on|off|null|y|n)$/i.test(value)) return value;
  if (indent && /^[!-~][ -~]*(\n[ -~]*)+$/.test(value) && !/\n *\n$|\n +$/.test(value)) {
    return `|${value.endsWith('\n') ? '' : '-'}\n${value.replace(/\n$/, '').replace(/^/gm, indent)}`;
  }
  return toJSON(value).replace(notForYAML, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

export function toYAML(value, indent = '') {
  const nested = (item) => item && typeof item === 'object' && Object.keys(item).length > 0;
  const deeper = `${indent}  `;
  if (Array.isArray(value)) return value.map((item) => `${indent}- ${nested(item) ? toYAML(item, deeper).trimStart() : `${scalar(item, deeper)}\n`}`).join('');
  return Object.entries(value)
    .sort(([a], [b]) => (b === 'name') - (a === 'name'))
    .map(([key, item]) => `${indent}${scalar(key)}:${nested(item) ? `\n${toYAML(item, deeper)}` : ` ${scalar(item, deeper)}\n`}`)
    .join('');
}
