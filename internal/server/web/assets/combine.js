// Merges the user's edit with one that someone else has saved in the meantime.
import { getTagged } from './api.js';
import { h } from './dom.js';
import { toJSON } from './json.js';
import { differences, merge, withMetadata } from './merge.js';
import { withPlan } from './plan.js';
import { editable, toYAML } from './values.js';
import { dialog } from './widgets.js';

function shown(value) {
  if (value === undefined) return h('span.faint', 'Removed');
  const nested = value && typeof value === 'object' && Object.keys(value).length > 0;
  return h('pre', nested ? toYAML(value) : typeof value === 'string' && value.includes('\n') ? value : toJSON(value));
}

/** combine merges both users' changes into one value, and asks about each conflict. It returns undefined if the user cancels. */
export async function combine(schema, versions) {
  const mergeBy = (choose) => structuredClone(merge(withMetadata(schema), versions, choose));
  const clashes = [];
  const merged = mergeBy((clash) => {
    clashes.push(clash);
    return clash.theirs;
  });
  if (!clashes.length) return merged;

  const sides = clashes.map(() => undefined);
  const option = (i, side, label) =>
    h('label', h('input', { type: 'radio', name: `clash-${i}`, value: side, oninput: () => (sides[i] = side) }), h('b', label), shown(clashes[i][side]));
  const chosen = await dialog({
    title: 'Choose which changes to keep', action: 'Combine', wide: true, ready: () => sides.every(Boolean), submit: () => true,
    body: [
      h('p', 'You have both changed these fields. All other changes, yours and theirs, are kept.'),
      clashes.map(({ path }, i) => h('fieldset.clash', h('legend', path), option(i, 'theirs', 'Theirs'), option(i, 'mine', 'Yours'))),
    ],
  });
  return chosen ? mergeBy((clash) => clash[sides.shift()]) : undefined;
}

/**
 * updater returns the submit handler of a dialog whose form edits a stored resource.
 * After a conflict the form holds both users' changes, to be reviewed and saved again.
 */
export function updater({ title, url, schema, stored, form }) {
  return async () => {
    try {
      return (await withPlan({ title, action: 'Apply' }, 'PUT', url, { body: form.value, tag: stored.tag })) ?? false;
    } catch (error) {
      if (error.reason !== 'Conflict') throw error;
    }
    const latest = await getTagged(url);
    const [base, theirs] = [editable(stored.object), editable(latest.object)];
    const combined = await combine(schema, { base, mine: form.value, theirs });
    if (!combined) return false;
    [form.value, stored] = [combined, latest];
    const paths = differences(withMetadata(schema), base, theirs).map(({ path }) => path);
    throw new Error(`Someone else has changed ${paths.join(', ') || 'it'}. The form now has the combined changes; check it, and save again.`);
  };
}
