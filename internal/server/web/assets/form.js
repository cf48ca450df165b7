// Forms generated from JSON Schemas, either a driver's or those of Slipway's own resources.
import { Refusal } from './api.js';
import { isScalar, jsonControl, linesControl, obstacle, pairsControl, textControl, ticksControl, typeOf } from './controls.js';
import { fill, h, icon } from './dom.js';
import { toJSON } from './json.js';
import { read, write } from './values.js';
import { button, notice, prose, sentence } from './widgets.js';

const spelled = {
  api: 'API',
  ca: 'CA',
  cas: 'CAs',
  cidrs: 'CIDRs',
  dns: 'DNS',
  http: 'HTTP',
  https: 'HTTPS',
  id: 'ID',
  ids: 'IDs',
  ip: 'IP',
  pki: 'PKI',
  sans: 'SANs',
  sha256: 'SHA-256',
  ssh: 'SSH',
  ttl: 'TTL',
  url: 'URL',
  s3: 'S3',
};

/** title turns a key such as podCIDRs into a label. */
export function title(key) {
  const text = (key.match(/[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z0-9]+|[A-Z]/g) ?? [key])
    .map((word) => word.toLowerCase())
    .map((word) => (Object.hasOwn(spelled, word) ? spelled[word] : word))
    .join(' ');
  return text.charAt(0).toUpperCase() + text.slice(1);
}

const plain = (path) => path.replaceAll('[', '.').replaceAll(']', '');
const within = (path, around) => path === around || path.startsWith(`${around}.`);
// Kubernetes ends its validation messages with the pattern that the value did not match.
const brief = (message) => message.replace(/ \((e\.g\.|regex used).*$/, '');
const oneLine = (text) => text?.replace(/\s+/g, ' ');

/** The lists that were stored empty. They become empty lists again when the added items are removed. */
const storedEmpty = new WeakSet();

let forms = 0;

/** A Form edits a value in place. layout renders it with the form's methods, and is called again when the value's structure changes. */
export class Form {
  #faults = [];
  #opened = new Map();
  /** Invalid input, by path. The form cannot be saved while there is any. */
  #drafts = new Map();
  #prefix = forms++;

  constructor(value, layout) {
    Object.assign(this, { value, layout, element: h('div.form') });
  }

  get = (path) => read(this.value, path);
  set = (path, value) => {
    for (const at of this.#draftsUnder(path)) this.#drafts.delete(at);
    write(this.value, path, value);
  };
  #draftsUnder = (path) => [...this.#drafts.keys()].filter((at) => within(at, path.join('.')));
  #id = (path, part = '') => `f${this.#prefix}-${encodeURIComponent(path.join('.'))}${part}`;

  draw(focus = document.activeElement?.id) {
    for (const fault of this.#faults) fault.shown = false;
    const content = this.layout(this);
    const rest = this.#faults.filter((fault) => !fault.shown);
    fill(
      this.element,
      rest.length > 0 &&
        notice(
          'bad',
          '',
          rest.map(({ field, message }) => h('p', field && [h('code', field), ' '], prose(message))),
        ),
      content,
    );
    if (focus) document.getElementById(focus)?.focus();
    return this.element;
  }

  /** check throws if the form holds input that is not in its value. */
  check() {
    if (this.#drafts.size) throw this.#refusal();
  }

  #refusal = () =>
    new Refusal({ reason: 'Invalid', message: 'The form has errors.', fields: [...this.#drafts].map(([field, { message }]) => ({ field, message })) });

  /** blame shows a rejected request's field errors next to their fields, and reports whether there are any. */
  blame(error) {
    this.#faults = (error?.fields ?? []).map((fault) => ({ ...fault, path: plain(fault.field) }));
    this.draw();
    const first = this.element.querySelector('.fault, .notice.bad');
    first?.scrollIntoView({ block: 'center' });
    this.element.querySelector('[aria-invalid]')?.focus({ preventScroll: true });
    return this.#faults.length > 0;
  }

  /** faults takes the errors at or under a path that no field has claimed. Call it after rendering the fields under that path. */
  faults(path) {
    const at = path.join('.');
    return this.#faults
      .filter((fault) => !fault.shown && within(fault.path, at))
      .map((fault) => {
        fault.shown = true;
        return h('p.fault', fault.path !== at && `${fault.path.slice(at.length + 1)}: `, prose(sentence(brief(fault.message))));
      });
  }

  /** labelled puts a control between its label and its help text. */
  labelled(path, { label, help, required, wide, beside }, control) {
    const [id, faults] = [this.#id(path), this.faults(path)];
    const several = control.matches('div');
    const input = several ? control : Object.assign(control, { id, name: path.join('.') });
    input.setAttribute('aria-describedby', `${id}-about`);
    if (several) Object.assign(control, { role: 'group', ariaLabel: label });
    else if (required) input.ariaRequired = true;
    if (faults.length) input.ariaInvalid = true;
    return h(
      'div.field',
      { class: wide && 'wide', 'data-path': path.join('.') },
      h(several ? 'span.label' : 'label', { for: several ? undefined : id }, label, required && h('span.faint', { 'aria-hidden': true }, ' *')),
      beside ? h('div.joined', control, beside) : control,
      h('div', { id: `${id}-about` }, faults, help && h('p.help', prose(oneLine(help)))),
    );
  }

  /** choice renders a menu of [value, text] pairs. A stored value that is not among them is kept. */
  choice(path, options, choices, changed) {
    const now = this.get(path);
    const all = choices.some(([value]) => value === now) ? choices : [[now, now === undefined ? 'Choose…' : String(now)], ...choices];
    const onchange = ({ target }) => {
      this.set(path, all[target.selectedIndex][0]);
      changed?.();
    };
    return this.labelled(
      path,
      options,
      h(
        'select',
        { onchange, disabled: options.disabled },
        all.map(([value, text]) => h('option', { value: String(value ?? ''), selected: value === now }, text)),
      ),
    );
  }

  /** field renders the control for any schema. */
  field(schema, path, more = {}) {
    const options = { label: schema.title ?? title(String(path.at(-1))), help: schema.description, ...more };
    const [type, now] = [typeOf(schema), this.get(path)];
    const unset = [undefined, schema.default === undefined ? 'Default' : `Default (${schema.default})`];
    if (schema.enum) return this.choice(path, options, [...(options.required ? [] : [unset]), ...schema.enum.map((value) => [value, String(value)])]);
    if (type === 'boolean') return this.choice(path, options, [unset, [true, 'Yes'], [false, 'No']]);
    const cause = obstacle(schema, now);
    if (cause) return this.#readOnly(path, options, cause);
    const changed = (value) => this.set(path, value);
    if (isScalar(schema)) {
      const long = more.long || schema.maxLength > 4096 || /^(manifest|content|values|configPatch)$/.test(path.at(-1));
      const control = textControl(schema, now, changed, {
        long,
        type: !long && more.secret && 'password',
        placeholder: more.placeholder ?? schema.default,
        disabled: more.disabled,
        inputmode: type === 'integer' && 'numeric',
      });
      return this.labelled(path, { wide: control.matches('textarea'), ...options }, control);
    }
    if (schema.properties) return this.fold(path, options, () => [this.fields(schema, path), !options.required && this.#remover(path, options.label)]);
    if (type === 'array' && schema.items?.enum) return this.labelled(path, options, ticksControl(schema.items.enum, now, changed));
    if (type === 'array' && isScalar(schema.items ?? {}))
      return this.labelled(path, { ...options, help: `${options.help ?? ''} One per line.` }, linesControl(schema, now, changed));
    if (type === 'array' && schema.items?.properties)
      return this.fold(path, options, () =>
        this.list(
          path,
          'Add',
          () => ({}),
          (at) => this.fields(schema.items, at),
        ),
      );
    const drafting = { draft: this.#drafts.get(path.join('.'))?.draft, refused: (draft, message) => this.#drafts.set(path.join('.'), { draft, message }) };
    if (isScalar(schema.additionalProperties ?? {})) {
      const twice = path.at(-1) === 'args' ? 'A flag that is given several times goes under “Repeated args”.' : 'Remove one of them.';
      return this.labelled(
        path,
        { wide: true, ...options },
        pairsControl(schema.additionalProperties, now, changed, { label: options.label, twice, ...drafting }),
      );
    }
    return this.labelled(path, { wide: true, ...options, help: `${options.help ?? ''} As JSON.` }, jsonControl(now, changed, drafting));
  }

  #readOnly(path, options, cause) {
    const help = `The form cannot edit this value, because it ${cause}. It is saved as it is. To change it, edit the YAML.`;
    return this.labelled(path, { ...options, wide: true, help }, h('textarea.mono', { value: toJSON(this.get(path), 2), rows: 3, readonly: true }));
  }

  /** #remover removes a whole section. Clearing the section's fields does not remove it. */
  #remover(path, label) {
    const remove = () => {
      this.set(path, undefined);
      this.draw(this.#id(path, '-fold'));
    };
    return this.get(path) !== undefined && h('div.wide', button(`Remove “${label}”`, remove, { kind: 'small', image: 'close' }));
  }

  /** fields renders an object's properties: required ones first, collapsible ones last, and no secret ones. */
  fields(schema, path, skip = []) {
    const required = (key) => schema.required?.includes(key) ?? false;
    const rank = ([key, s]) => (s.properties || s.items?.properties ? 4 : s.additionalProperties ? 3 : key === 'name' ? 0 : required(key) ? 1 : 2);
    const entries = Object.entries(schema.properties ?? {})
      .filter(([key, s]) => !skip.includes(key) && !s.writeOnly)
      .sort((a, b) => rank(a) - rank(b));
    return entries.map(([key, s]) => this.field(s, [...path, key], { required: required(key) }));
  }

  /** fold renders a collapsible section only once it is opened. It opens by itself if a path under it has an error. */
  fold(path, { label, help, under = [path] }, content) {
    const id = this.#id(path, '-fold');
    const faulty = this.#faults.some((fault) => under.some((at) => within(fault.path, at.join('.'))));
    const inside = () =>
      h(
        'div.grid',
        help && h('p.help.wide', prose(oneLine(help))),
        content(),
        h(
          'div.wide',
          under.map((at) => this.faults(at)),
        ),
      );
    const shown = faulty || (this.#opened.get(id) ?? false);
    const ontoggle = ({ target }) => {
      this.#opened.set(id, target.open);
      if (target.open && target.children.length === 1) target.append(inside());
    };
    const used = under.some((at) => this.get(at) !== undefined);
    return h(
      'details.fold.wide',
      { open: shown, ontoggle },
      h('summary', { id }, label, used && under.length === 1 && h('span.tag', 'set')),
      shown && inside(),
    );
  }

  list(path, add, fresh, item) {
    const items = this.get(path) ?? [];
    const change = (next, focus) => {
      // Drafts are also keyed by position, and would be lost.
      if (this.#draftsUnder(path).length) {
        this.blame(this.#refusal());
        return;
      }
      if (this.get(path)?.length === 0 || storedEmpty.has(items)) storedEmpty.add(next);
      this.set(path, next.length || storedEmpty.has(next) ? next : undefined);
      // Errors are keyed by position, and the positions have just changed.
      this.#faults = this.#faults.filter((fault) => !within(fault.path, path.join('.')));
      this.draw(focus);
    };
    const adder = this.#id(path, '-add');
    return [
      items.map((value, i) =>
        h(
          'div.item.wide',
          h('div.grid', item([...path, i]), h('div.wide', this.faults([...path, i]))),
          h(
            'button.quiet.remove',
            { type: 'button', 'aria-label': `Remove ${value.name ?? `item ${i + 1}`}`, onclick: () => change(items.toSpliced(i, 1), adder) },
            icon('close'),
          ),
        ),
      ),
      h(
        'div.wide',
        this.faults(path),
        button(add, () => change([...items, fresh(items)], adder), { image: 'plus', id: adder }),
      ),
    ];
  }
}

/** ask builds a form for a dialog. It returns the body, the check, and a failed handler that shows errors next to their fields. */
export function ask(value, layout) {
  const form = new Form(value, (form) => h('div.grid', layout(form)));
  return { form, body: form.draw(), check: () => form.check(), failed: (error) => form.blame(error) };
}
