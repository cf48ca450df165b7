// Forms made from JSON Schemas: a driver's, or those of Slipway's own resources.
import { fill, h, icon } from './dom.js';
import { read, write } from './values.js';
import { button, notice, prose, sentence } from './widgets.js';

const spelled = { api: 'API', ca: 'CA', cas: 'CAs', cidrs: 'CIDRs', dns: 'DNS', http: 'HTTP', https: 'HTTPS', id: 'ID', ids: 'IDs', ip: 'IP', pki: 'PKI', sans: 'SANs', sha256: 'SHA-256', ssh: 'SSH', ttl: 'TTL', url: 'URL', s3: 'S3' };

/** title turns a key such as podCIDRs into a label. */
export function title(key) {
  const text = (key.match(/[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z0-9]+|[A-Z]/g) ?? [key]).map((word) => word.toLowerCase()).map((word) => (Object.hasOwn(spelled, word) ? spelled[word] : word)).join(' ');
  return text.charAt(0).toUpperCase() + text.slice(1);
}

const plain = (path) => path.replaceAll('[', '.').replaceAll(']', '');
const within = (path, around) => path === around || path.startsWith(`${around}.`);
// Kubernetes ends its messages with the pattern that it has matched against.
const brief = (message) => message.replace(/ \((e\.g\.|regex used).*$/, '');
const oneLine = (text) => text?.replace(/\s+/g, ' ');
const typeOf = (schema) => [schema.type].flat().find((type) => type !== 'null');
const isScalar = (schema) => ['string', 'integer', 'number'].includes(typeOf(schema)) || schema['x-kubernetes-int-or-string'];

/** parse leaves what is no number as it was typed, for the server to name the fault. */
function parse(schema, text) {
  if (text === '') return undefined;
  return typeOf(schema) !== 'string' && /^\s*-?(0|[1-9]\d{0,14})(\.\d+)?\s*$/.test(text) ? Number(text) : text;
}

let forms = 0;

/** A Form edits a value in place. layout draws it from the form's own pieces, and is called again when its shape changes. */
export class Form {
  #faults = [];
  #opened = new Map();
  #prefix = forms++;

  constructor(value, layout) {
    Object.assign(this, { value, layout, element: h('div.form') });
  }

  get = (path) => read(this.value, path);
  set = (path, value) => write(this.value, path, value);
  #id = (path, part = '') => `f${this.#prefix}-${encodeURIComponent(path.join('.'))}${part}`;

  draw(focus = document.activeElement?.id) {
    for (const fault of this.#faults) fault.shown = false;
    const content = this.layout(this);
    const rest = this.#faults.filter((fault) => !fault.shown);
    fill(this.element, rest.length > 0 && notice('bad', '', rest.map(({ field, message }) => h('p', field && [h('code', field), ' '], prose(message)))), content);
    if (focus) document.getElementById(focus)?.focus();
    return this.element;
  }

  /** blame shows a refusal's faults beside their fields, and reports whether it has any. */
  blame(error) {
    this.#faults = (error?.fields ?? []).map((fault) => ({ ...fault, path: plain(fault.field) }));
    this.draw();
    const first = this.element.querySelector('.fault, .notice.bad');
    first?.scrollIntoView({ block: 'center' });
    this.element.querySelector('[aria-invalid]')?.focus({ preventScroll: true });
    return this.#faults.length > 0;
  }

  /** faults takes those at or under a path that no field has taken. Call it after the fields under that path. */
  faults(path) {
    const at = path.join('.');
    return this.#faults.filter((fault) => !fault.shown && within(fault.path, at)).map((fault) => {
      fault.shown = true;
      return h('p.fault', fault.path !== at && `${fault.path.slice(at.length + 1)}: `, prose(sentence(brief(fault.message))));
    });
  }

  /** labelled puts a control between its label and its help. */
  labelled(path, { label, help, required, wide, beside }, control) {
    const [id, faults] = [this.#id(path), this.faults(path)];
    const several = control.matches('div');
    const input = several ? control : Object.assign(control, { id, name: path.join('.') });
    input.setAttribute('aria-describedby', `${id}-about`);
    if (several) Object.assign(control, { role: 'group', ariaLabel: label });
    else if (required) input.ariaRequired = true;
    if (faults.length) input.ariaInvalid = true;
    return h('div.field', { class: wide && 'wide', 'data-path': path.join('.') },
      h(several ? 'span.label' : 'label', { for: several ? undefined : id }, label, required && h('span.faint', { 'aria-hidden': true }, ' *')),
      beside ? h('div.joined', control, beside) : control,
      h('div', { id: `${id}-about` }, faults, help && h('p.help', prose(oneLine(help)))));
  }

  /** choice is a menu of [value, text]. A stored value that is not among them is kept. */
  choice(path, options, choices, changed) {
    const now = this.get(path);
    const all = choices.some(([value]) => value === now) ? choices : [[now, now === undefined ? 'Choose…' : String(now)], ...choices];
    const onchange = ({ target }) => {
      this.set(path, all[target.selectedIndex][0]);
      changed?.();
    };
    return this.labelled(path, options, h('select', { onchange, disabled: options.disabled }, all.map(([value, text]) => h('option', { value: String(value ?? ''), selected: value === now }, text))));
  }

  /** field draws whatever a schema describes. */
  field(schema, path, more = {}) {
    const options = { label: schema.title ?? title(String(path.at(-1))), help: schema.description, ...more };
    const [type, now] = [typeOf(schema), this.get(path)];
    const unset = [undefined, schema.default === undefined ? 'Default' : `Default (${schema.default})`];
    if (schema.enum) return this.choice(path, options, [...(options.required ? [] : [unset]), ...schema.enum.map((value) => [value, String(value)])]);
    if (type === 'boolean') return this.choice(path, options, [unset, [true, 'Yes'], [false, 'No']]);
    if (isScalar(schema)) {
      const long = more.long || schema.maxLength > 4096 || /^(manifest|content|values|configPatch)$/.test(path.at(-1)) || String(now).includes('\n');
      return this.labelled(path, { wide: long, ...options }, h(long ? 'textarea' : 'input', {
        value: now, rows: long && 5, type: !long && more.secret && 'password', placeholder: more.placeholder ?? schema.default, disabled: more.disabled,
        inputmode: type === 'integer' && 'numeric', spellcheck: 'false', autocomplete: 'off', autocapitalize: 'off',
        oninput: ({ target }) => this.set(path, parse(schema, long ? target.value : target.value.trim())),
      }));
    }
    if (schema.properties) return this.fold(path, options, () => this.fields(schema, path));
    if (type === 'array' && schema.items?.enum) return this.#ticks(schema.items.enum, path, options);
    if (type === 'array' && isScalar(schema.items ?? {})) {
      const oninput = ({ target }) => {
        const items = target.value.split('\n').map((line) => parse(schema.items, line.trim())).filter((item) => item !== undefined);
        this.set(path, items.length ? items : undefined);
      };
      return this.labelled(path, { ...options, help: `${options.help ?? ''} One to a line.` }, h('textarea', { value: now?.join('\n'), rows: 2, placeholder: schema.default?.join('\n'), spellcheck: 'false', oninput }));
    }
    if (type === 'array' && schema.items?.properties) return this.fold(path, options, () => this.list(path, 'Add', () => ({}), (at) => this.fields(schema.items, at)));
    if (isScalar(schema.additionalProperties ?? {})) return this.#pairs(schema.additionalProperties, path, options);
    return this.#raw(path, options);
  }

  /** fields draws an object's properties: what is required first, what folds last, and no secret. */
  fields(schema, path, skip = []) {
    const required = (key) => schema.required?.includes(key) ?? false;
    const rank = ([key, s]) => (s.properties || s.items?.properties ? 4 : s.additionalProperties ? 3 : key === 'name' ? 0 : required(key) ? 1 : 2);
    const entries = Object.entries(schema.properties ?? {}).filter(([key, s]) => !skip.includes(key) && !s.writeOnly).sort((a, b) => rank(a) - rank(b));
    return entries.map(([key, s]) => this.field(s, [...path, key], { required: required(key) }));
  }

  /** fold is drawn only when it is opened, as it is if one of the paths under it has a fault. */
  fold(path, { label, help, under = [path] }, content) {
    const id = this.#id(path, '-fold');
    const faulty = this.#faults.some((fault) => under.some((at) => within(fault.path, at.join('.'))));
    const inside = () => h('div.grid', help && h('p.help.wide', prose(oneLine(help))), content(), h('div.wide', under.map((at) => this.faults(at))));
    const shown = faulty || (this.#opened.get(id) ?? false);
    const ontoggle = ({ target }) => {
      this.#opened.set(id, target.open);
      if (target.open && target.children.length === 1) target.append(inside());
    };
    const used = under.some((at) => this.get(at) !== undefined);
    return h('details.fold.wide', { open: shown, ontoggle }, h('summary', { id }, label, used && under.length === 1 && h('span.tag', 'set')), shown && inside());
  }

  list(path, add, fresh, item) {
    const items = this.get(path) ?? [];
    const change = (next, focus) => {
      this.set(path, next.length ? next : undefined);
      // Faults go by position, which has just changed.
      this.#faults = this.#faults.filter((fault) => !within(fault.path, path.join('.')));
      this.draw(focus);
    };
    const adder = this.#id(path, '-add');
    return [
      items.map((value, i) => h('div.item.wide',
        h('div.grid', item([...path, i]), h('div.wide', this.faults([...path, i]))),
        h('button.quiet.remove', { type: 'button', 'aria-label': `Remove ${value.name ?? `item ${i + 1}`}`, onclick: () => change(items.toSpliced(i, 1), adder) }, icon('close')))),
      h('div.wide', this.faults(path), button(add, () => change([...items, fresh(items)], adder), { image: 'plus', id: adder })),
    ];
  }

  #ticks(values, path, options) {
    const onchange = (value) => ({ target }) => {
      const next = [...(this.get(path) ?? []).filter((other) => other !== value), ...(target.checked ? [value] : [])];
      this.set(path, next.length ? next : undefined);
    };
    return this.labelled(path, options, h('div.ticks', values.map((value) => h('label', h('input', { type: 'checkbox', checked: this.get(path)?.includes(value), onchange: onchange(value) }), String(value)))));
  }

  #pairs(schema, path, options) {
    const rows = h('div.pairs');
    const store = () => {
      const pairs = [...rows.querySelectorAll('.joined')].map(({ children: [key, value] }) => [key.value.trim(), parse(schema, value.value) ?? '']).filter(([key, value]) => key || value !== '');
      this.set(path, pairs.length ? Object.fromEntries(pairs) : undefined);
    };
    const input = (value, name) => h('input', { value, placeholder: name, 'aria-label': `${options.label}: ${name}`, spellcheck: 'false', autocomplete: 'off', oninput: store });
    const row = ([key, value]) => h('div.joined', input(key, 'key'), input(value, 'value'),
      h('button.quiet', { type: 'button', 'aria-label': 'Remove this entry', onclick: ({ currentTarget }) => (currentTarget.parentNode.remove(), store(), add.focus()) }, icon('close')));
    const add = button('Add', () => (add.before(row([])), add.previousSibling.firstChild.focus()), { image: 'plus', kind: 'small' });
    fill(rows, Object.entries(this.get(path) ?? {}).map(row), add);
    return this.labelled(path, { wide: true, ...options }, rows);
  }

  /** What no control fits is edited as JSON. */
  #raw(path, options) {
    const now = this.get(path);
    const oninput = ({ target }) => {
      try {
        this.set(path, target.value.trim() ? JSON.parse(target.value) : undefined);
      } catch {
        this.set(path, target.value);
      }
    };
    const value = typeof now === 'string' ? now : JSON.stringify(now, null, 2);
    return this.labelled(path, { wide: true, ...options, help: `${options.help ?? ''} As JSON.` }, h('textarea', { value, rows: 3, spellcheck: 'false', oninput }));
  }
}

/** ask is a form for a dialog: its body, and the failed that puts faults beside their fields. */
export function ask(value, layout) {
  const form = new Form(value, (form) => h('div.grid', layout(form)));
  return { form, body: form.draw(), failed: (error) => form.blame(error) };
}
