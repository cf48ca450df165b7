// Compares and merges versions of a resource, guided by its schema. The schema is undefined for free-form values, such as chart values.
import { toJSON } from './json.js';
import { isMap, keysOf, own, same } from './values.js';

const texts = { type: 'object', additionalProperties: { type: 'string' } };
const metadata = { properties: { labels: texts, annotations: texts } };

/** withMetadata adds the labels and annotations to a resource's schema. */
export const withMetadata = (schema) => ({ properties: { ...schema.properties, metadata } });

const fieldSchema = (schema, key) => own(schema?.properties, key) ?? schema?.additionalProperties;
const fieldPath = (path, key) => (path ? `${path}.${key}` : key);
const absentOr = (test) => (value) => value === undefined || test(value);
const allNamed = (list = []) => list.every((item) => typeof item?.name === 'string') && new Set(list.map((item) => item.name)).size === list.length;

/** keyOf returns the function that identifies the items of some lists, or undefined if the items have no key. */
function keyOf(schema, lists) {
  // Taints are an atomic list, in which Kubernetes allows each pair of key and effect once.
  const areTaints = schema?.items?.properties?.effect && schema.items.properties.key;
  const keys = schema?.['x-kubernetes-list-map-keys'] ?? (areTaints && ['key', 'effect']);
  if (keys) return (item) => keys.map((key) => item[key]).join(':');
  if (schema?.['x-kubernetes-list-type'] === 'set') return String;
  return !schema && lists.every(allNamed) ? (item) => item.name : undefined;
}

/** byKey maps a list's items by their keys, in order. Duplicate keys are numbered. */
function byKey(list = [], key) {
  const items = new Map();
  for (const item of list) {
    let name = key(item);
    for (let repeat = 2; items.has(name); repeat++) name = `${key(item)}#${repeat}`;
    items.set(name, item);
  }
  return items;
}

/** byOrigin maps the items of a list without keys by their positions in base. An item in the position of a removed one counts as an edit of it. */
function byOrigin(list = [], base = []) {
  const unmatched = new Set(base.keys());
  const origins = list.map((item) => {
    const origin = [...unmatched].find((i) => same(base[i], item));
    unmatched.delete(origin);
    return origin;
  });
  let previous = -1;
  const named = list.map((item, i) => {
    const origin = origins[i] ?? (unmatched.delete(previous + 1) ? previous + 1 : undefined);
    previous = origin ?? previous;
    return { name: origin === undefined ? `new ${spelling(item)}` : String(origin), item };
  });
  return new Map([...byKey(named, ({ name }) => name)].map(([name, { item }]) => [name, item]));
}

const spelling = (item) => toJSON(isMap(item) ? Object.entries(item).sort() : item);

/** differences lists the fields in which two values differ, as a plan does. */
export function differences(schema, from, to, path = '') {
  if (same(from, to)) return [];
  const both = [from, to];
  const key = both.every(absentOr(Array.isArray)) && keyOf(schema, both);
  let inner = [];
  if (both.every(absentOr(isMap))) {
    inner = keysOf(from, to).flatMap((name) => differences(fieldSchema(schema, name), own(from, name), own(to, name), fieldPath(path, name)));
  } else if (key) {
    const [was, now] = both.map((list) => byKey(list, key));
    inner = [...new Set([...was.keys(), ...now.keys()])].flatMap((name) => differences(schema?.items, was.get(name), now.get(name), `${path}[${name}]`));
  }
  return inner.length ? inner : [{ path, from: toJSON(from), to: toJSON(to) }];
}

/**
 * merge is a three-way merge of two users' changes to a common base. For each conflict, it calls
 * choose({path, mine, theirs}), which returns one of the two. The calls come in the same order whatever is chosen.
 */
export function merge(schema, versions, choose, path = '') {
  const { base, mine, theirs } = versions;
  if (same(base, mine) || same(mine, theirs)) return theirs;
  if (same(base, theirs)) return mine;
  const all = [base, mine, theirs];
  if (all.every(absentOr(isMap)) && mergesByField(schema, versions)) return mergeFields(schema, versions, choose, path);
  // The meaning of a free-form list's items is unknown: they could be a command and its arguments.
  if (all.every(absentOr(Array.isArray)) && (schema?.items || keyOf(schema, all))) return mergeItems(schema, versions, choose, path);
  return choose({ path, mine, theirs });
}

function mergesByField(schema, { base, mine, theirs }) {
  if (schema?.['x-kubernetes-map-type'] === 'atomic') return false;
  if (mine === undefined || theirs === undefined) return onlyHoldsEntries(schema, base);
  // One driver's config is meaningless to another driver.
  return !schema?.properties?.driver || mine.driver === theirs.driver;
}

/** onlyHoldsEntries reports whether removing a value is the same as removing all its entries. */
function onlyHoldsEntries(schema, value) {
  if (schema?.items || schema?.additionalProperties) return true;
  const keys = schema?.properties ? Object.keys(value) : [];
  return keys.length > 0 && keys.every((key) => onlyHoldsEntries(fieldSchema(schema, key), value[key]));
}

function mergeFields(schema, { base, mine, theirs }, choose, path) {
  const entries = keysOf(theirs, mine)
    .map((key) => [
      key,
      merge(fieldSchema(schema, key), { base: own(base, key), mine: own(mine, key), theirs: own(theirs, key) }, choose, fieldPath(path, key)),
    ])
    .filter(([, value]) => value !== undefined);
  return entries.length || (mine && theirs) ? Object.fromEntries(entries) : undefined;
}

function mergeItems(schema, versions, choose, path) {
  const lists = [versions.base, versions.mine, versions.theirs];
  const key = keyOf(schema, lists);
  const [base, mine, theirs] = lists.map((list) => (key ? byKey(list, key) : byOrigin(list, versions.base)));
  // An item without a key is identified only by its position, which is too unreliable for merging two users' fields in it.
  const itemSchema = key ? schema?.items : { 'x-kubernetes-map-type': 'atomic' };
  const merged = new Map(
    [...new Set([...theirs.keys(), ...mine.keys()])].map((name) => [
      name,
      merge(itemSchema, { base: base.get(name), mine: mine.get(name), theirs: theirs.get(name) }, choose, `${path}[${name}]`),
    ]),
  );
  const chooseOrder = schema?.['x-kubernetes-list-type'] === 'set' ? (clash) => clash.theirs : choose;
  const items = mergeOrder({ base, mine, theirs }, chooseOrder, path)
    .map((name) => merged.get(name))
    .filter((item) => item !== undefined);
  return items.length || (!schema && versions.mine && versions.theirs) ? items : undefined;
}

/** mergeOrder follows the user who reordered the items, and puts each of the other user's new items before the item that follows it in their list. */
function mergeOrder({ base, mine, theirs }, choose, path) {
  const shared = (items) => [...items.keys()].filter((name) => base.has(name) && mine.has(name) && theirs.has(name));
  const wanted = merge(undefined, { base: shared(base), mine: shared(mine), theirs: shared(theirs) }, choose, `${path} (order)`);
  const [leading, other] = same(wanted, shared(theirs)) ? [theirs, mine] : [mine, theirs];
  const order = [...leading.keys()];
  let next = order.length;
  for (const name of [...other.keys()].reverse()) {
    if (order.includes(name)) next = order.indexOf(name);
    else order.splice(next, 0, name);
  }
  return order;
}
