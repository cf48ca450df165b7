// Resources as plain values: reading and writing by path, comparing, merging, and YAML.

const isMap = (value) => value?.constructor === Object;
const own = (value, key) => (value && Object.hasOwn(value, key) ? value[key] : undefined);
export const read = (value, path) => path.reduce(own, value);

/** write sets a value. Taking one out takes out the mappings that this leaves empty too. */
export function write(root, [key, ...rest], value) {
  if (rest.length) {
    const inner = own(root, key) ?? (typeof rest[0] === 'number' ? [] : {});
    write(inner, rest, value);
    value = Object.keys(inner).length || Array.isArray(root) ? inner : undefined;
  }
  if (value === undefined) delete root[key];
  else Object.defineProperty(root, key, { value, writable: true, enumerable: true, configurable: true });
}

/** editable returns what people write of a resource. */
export function editable({ apiVersion, kind, metadata, spec = {} }) {
  const object = { apiVersion, kind, metadata: { name: metadata.name, namespace: metadata.namespace }, spec: structuredClone(spec) };
  for (const part of ['labels', 'annotations']) {
    for (const [key, value] of Object.entries(metadata[part] ?? {})) {
      if (key === 'slipway.dev/paused' || !/^slipway\.dev\/|\/last-applied-configuration$/.test(key)) write(object, ['metadata', part, key], value);
    }
  }
  return JSON.parse(JSON.stringify(object));
}

const keysOf = (...maps) => [...new Set(maps.flatMap((map) => Object.keys(map ?? {})))];
const named = (list) => Array.isArray(list) && list.every((item) => typeof item?.name === 'string') && new Set(list.map((item) => item.name)).size === list.length;
const byName = (list = []) => Object.fromEntries(list.map((item) => [item.name, item]));
const absentOr = (test) => (value) => value === undefined || test(value);

/** differences lists the fields in which two values differ, as a plan does. */
export function differences(from, to, path = '') {
  if ([from, to].every(absentOr(isMap))) return keysOf(from, to).flatMap((key) => differences(own(from, key), own(to, key), path ? `${path}.${key}` : key));
  if ([from, to].every(absentOr(named))) {
    const [was, now] = [byName(from), byName(to)];
    return keysOf(was, now).flatMap((name) => differences(own(was, name), own(now, name), `${path}[${name}]`));
  }
  if (Array.isArray(from) && from.length === to?.length && Array.isArray(to) && from.every((item, i) => !differences(item, to[i]).length)) return [];
  return JSON.stringify(from) === JSON.stringify(to) ? [] : [{ path, from: JSON.stringify(from), to: JSON.stringify(to) }];
}

/** merge lays my changes to base over theirs. Where both have changed a field, mine holds. */
export function merge(base, mine, theirs, at) {
  if (!differences(base, mine).length) return theirs;
  if (!differences(base, theirs).length) return mine;
  // A collection that one side has emptied is still merged. An item that one side has removed is kept or dropped whole.
  const collection = ['labels', 'annotations', 'args'].includes(at);
  if ([mine, theirs].every(collection ? absentOr(isMap) : isMap) && absentOr(isMap)(base)) {
    return Object.fromEntries(keysOf(theirs, mine).map((key) => [key, merge(own(base, key), own(mine, key), own(theirs, key), key)]).filter(([, value]) => value !== undefined));
  }
  if ([base, mine, theirs].every(absentOr(named))) {
    const [was, my, their] = [base, mine, theirs].map((list) => byName(list));
    const merged = [...new Set([theirs ?? [], mine ?? []].flat().map((item) => item.name))].map((name) => merge(own(was, name), own(my, name), own(their, name))).filter(Boolean);
    return merged.length ? merged : undefined;
  }
  return mine;
}

function scalar(value, indent) {
  if (typeof value !== 'string') return JSON.stringify(value);
  if (/^[A-Za-z/][\w./@=+-]*( [\w./@=+-]+)*$/.test(value) && !/^(true|false|yes|no|on|off|null|y|n)$/i.test(value)) return value;
  if (indent && /^[!-~][ -~]*(\n[ -~]*)+$/.test(value) && !/\n *\n$|\n +$/.test(value)) {
    return `|${value.endsWith('\n') ? '' : '-'}\n${value.replace(/\n$/, '').replace(/^/gm, indent)}`;
  }
  return JSON.stringify(value);
}

export function toYAML(value, indent = '') {
  const nested = (item) => item && typeof item === 'object' && Object.keys(item).length > 0;
  const deeper = `${indent}  `;
  if (Array.isArray(value)) return value.map((item) => `${indent}- ${nested(item) ? toYAML(item, deeper).trimStart() : `${scalar(item, deeper)}\n`}`).join('');
  return Object.entries(value).sort(([a], [b]) => (b === 'name') - (a === 'name'))
    .map(([key, item]) => `${indent}${scalar(key)}:${nested(item) ? `\n${toYAML(item, deeper)}` : ` ${scalar(item, deeper)}\n`}`).join('');
}
