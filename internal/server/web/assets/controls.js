// Form controls. Each takes a value and calls changed with the new value, or with the original value itself if the edit is undone. A
// control that can hold invalid input, such as incomplete JSON, calls refused with the draft to render again and the error.
import { fill, h, icon } from './dom.js';
import { parseJSON, parseTyped, toJSON } from './json.js';
import { isMap, same } from './values.js';
import { button } from './widgets.js';

export const typeOf = (schema) => [schema.type].flat().find((type) => type !== 'null');
export const isScalar = (schema) => ['string', 'integer', 'number'].includes(typeOf(schema)) || schema['x-kubernetes-int-or-string'];

const asTyped = { spellcheck: 'false', autocomplete: 'off', autocapitalize: 'off' };
const hasLines = (value) => /[\r\n]/.test(value ?? '');
const isText = (value) => ['string', 'number', 'bigint'].includes(typeof value);
const hasMixedLineEnds = (value) => /\r(?!\n)/.test(value) || (/\r\n/.test(value) && /(?<!\r)\n/.test(value));

/** obstacle returns the reason why the schema's control cannot show a value without changing it, if there is one. */
export function obstacle(schema, value) {
  const otherType = 'is not of the type that this field takes';
  if (value === undefined || schema.enum) return undefined;
  if (isScalar(schema)) return isText(value) ? hasMixedLineEnds(value) && 'has mixed line ends' : otherType;
  if (schema.properties) return !isMap(value) && otherType;
  if (schema.items) {
    if (!Array.isArray(value) || value.some((item) => obstacle(schema.items, item) === otherType)) return otherType;
    return isScalar(schema.items) && value.some((item) => hasLines(item) || !String(item).trim()) && 'has an item that is blank or has several lines';
  }
  if (isScalar(schema.additionalProperties ?? {})) {
    return isMap(value)
      ? Object.values(value)
          .map((item) => obstacle(schema.additionalProperties, item))
          .find(Boolean)
      : otherType;
  }
  return undefined;
}

/** parse returns text that is not a number unchanged, so that the server reports the error. */
function parse(schema, text) {
  const isFreeText = typeOf(schema) === 'string' && !schema.pattern;
  const wanted = isFreeText ? text : text.trim();
  if (wanted === '') return undefined;
  return typeOf(schema) !== 'string' && /^-?(0|[1-9]\d{0,99})(\.\d+)?$/.test(wanted) ? parseJSON(wanted) : wanted;
}

export function textControl(schema, value, changed, { long, ...attributes }) {
  const lines = long || hasLines(value);
  // Browsers normalize a textarea's line endings to LF.
  const lineEnd = String(value).includes('\r\n') ? '\r\n' : '\n';
  const oninput = ({ target }) => changed(target.value === initial ? value : parse(schema, target.value.replaceAll('\n', lineEnd)));
  const control = h(lines ? 'textarea' : 'input', { ...asTyped, ...attributes, value, rows: lines && 5, oninput });
  const initial = control.value;
  return control;
}

/** linesControl edits a list of scalars, one per line. */
export function linesControl(schema, value, changed) {
  const item = (line) => value?.find((stored) => String(stored) === line) ?? parse(schema.items, line.trim());
  const oninput = ({ target }) => {
    const items = target.value
      .split('\n')
      .map(item)
      .filter((parsed) => parsed !== undefined);
    changed(items.length || value?.length === 0 ? items : undefined);
  };
  return h('textarea', { ...asTyped, value: value?.join('\n'), rows: 2, placeholder: schema.default?.join('\n'), oninput });
}

export function ticksControl(choices, value, changed) {
  const ticked = new Set(value);
  const order = [...new Set([...(value ?? []), ...choices])];
  const onchange =
    (choice) =>
    ({ target }) => {
      ticked[target.checked ? 'add' : 'delete'](choice);
      const items = order.filter((item) => ticked.has(item));
      changed(items.length || value?.length === 0 ? items : undefined);
    };
  return h(
    'div.ticks',
    order.map((choice) => h('label', h('input', { type: 'checkbox', checked: ticked.has(choice), onchange: onchange(choice) }), String(choice))),
  );
}

/** pairsControl edits a map of scalars. twice is the advice to show for a duplicate key. */
export function pairsControl(schema, value, changed, { label, draft, refused, twice }) {
  const pairs = new Set(draft ?? Object.entries(value ?? {}));
  const store = () => {
    const entries = [...pairs].filter(([key, item]) => key || item !== '');
    const repeated = entries.find(([key], i) => entries.findIndex(([other]) => other === key) < i);
    if (repeated) return refused([...pairs], `\`${repeated[0]}\` is entered twice. ${twice}`);
    const next = Object.fromEntries(entries);
    return changed(entries.length || same(next, value) ? next : undefined);
  };
  const input = (pair, i, of, name) =>
    textControl(
      of,
      pair[i],
      (text) => {
        pair[i] = text ?? '';
        store();
      },
      { placeholder: name, 'aria-label': `${label}: ${name}` },
    );
  const row = (pair) => {
    const onclick = () => {
      pairs.delete(pair);
      element.remove();
      store();
      add.focus();
    };
    const element = h(
      'div.joined',
      input(pair, 0, { type: 'string' }, 'key'),
      input(pair, 1, schema, 'value'),
      h('button.quiet', { type: 'button', 'aria-label': 'Remove this entry', onclick }, icon('close')),
    );
    return element;
  };
  const add = button(
    'Add',
    () => {
      const pair = ['', ''];
      pairs.add(pair);
      add.before(row(pair));
      add.previousSibling.firstChild.focus();
    },
    { image: 'plus', kind: 'small' },
  );
  const rows = h('div.pairs');
  fill(rows, [...pairs].map(row), add);
  return rows;
}

export function jsonControl(value, changed, { draft, refused }) {
  const oninput = ({ target }) => {
    try {
      changed(target.value.trim() ? parseTyped(target.value) : undefined);
    } catch (error) {
      refused(target.value, `This is not valid JSON: ${error.message}.`);
    }
  };
  const text = draft ?? toJSON(value, 2) ?? '';
  return h('textarea.mono', { ...asTyped, value: text, rows: Math.min(Math.max(text.split('\n').length, 3), 16), oninput });
}
