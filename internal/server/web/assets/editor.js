// Creating and editing a Cluster, by form or as YAML.
import { clusterPage, get, getTagged, path, Refusal, request, schemas, where } from './api.js';
import { clusterLayout, firstMachine } from './cluster-form.js';
import { combine } from './combine.js';
import { fill, h } from './dom.js';
import { Form } from './form.js';
import { differences, withMetadata } from './merge.js';
import { fieldList, withPlan } from './plan.js';
import { go, holdWhile } from './router.js';
import { editable, isBookkeeping, same, toYAML } from './values.js';
import { button, empty, heading, notice, problem, prose, toast } from './widgets.js';

function starter(namespaces, drivers) {
  return {
    apiVersion: 'slipway.dev/v1',
    kind: 'Cluster',
    metadata: { namespace: namespaces.includes(localStorage.namespace) ? localStorage.namespace : namespaces[0] },
    spec: {
      engine: { driver: 'native' },
      controlPlane: { replicas: 1, machine: firstMachine(drivers) },
      pools: [{ name: 'workers', replicas: 2, machine: firstMachine(drivers) }],
    },
  };
}

/** listDrivers returns no drivers if the user cannot list them. The form then takes a driver's name as text. */
const listDrivers = (signal) =>
  get('/v1/drivers', { signal, query: { limit: 1000 } }).then(
    ({ items }) => items,
    (error) => (error.status === 403 ? [] : Promise.reject(error)),
  );

/** refuseBookkeeping rejects the labels and annotations that an update would ignore. */
function refuseBookkeeping(metadata) {
  const fields = ['labels', 'annotations'].flatMap((part) =>
    Object.keys(metadata[part] ?? {})
      .filter(isBookkeeping)
      .map((key) => ({ field: `metadata.${part}`, message: `\`${key}\` is managed automatically, and cannot be set here.` })),
  );
  if (fields.length) throw new Refusal({ reason: 'Invalid', message: fields[0].message, fields });
}

function yamlEditor() {
  const [gutter, faults] = [h('div.gutter', { 'aria-hidden': true }), h('div', { id: 'yaml-faults' })];
  let marked = new Set();
  const number = () => {
    const lines = area.value.split('\n');
    area.rows = Math.max(lines.length + 1, 16);
    fill(
      gutter,
      lines.map((_, i) => h('div', { class: marked.has(i + 1) && 'marked' }, i + 1)),
    );
  };
  const area = h('textarea', {
    id: 'yaml',
    wrap: 'off',
    spellcheck: 'false',
    'aria-label': 'The cluster as YAML',
    'aria-describedby': 'yaml-faults',
    oninput: number,
  });
  const select = (line) => {
    const lines = area.value.split('\n');
    const end = lines.slice(0, line).join('\n').length;
    area.focus();
    area.setSelectionRange(end - (lines[line - 1]?.length ?? 0), end);
  };
  return {
    area,
    element: h('div', faults, h('div.card.flush.code', gutter, area)),
    blame(error) {
      const fields = error?.fields ?? [];
      marked = new Set(fields.map(({ line }) => line));
      number();
      fill(
        faults,
        fields.length > 0 &&
          notice(
            'bad',
            '',
            fields.map(({ line, field, message }) =>
              h('p', line && [button(`Line ${line}`, () => select(line), { kind: 'link' }), ': '], field && [h('code', field), ' '], prose(message)),
            ),
          ),
      );
      if (fields.length) faults.scrollIntoView({ block: 'center' });
      return fields.length > 0;
    },
  };
}

export async function editorView(main, signal, namespace, name) {
  const fresh = !name;
  const url = path`/v1/namespaces/${namespace}/clusters/${name}`;
  const [{ Cluster: schema }, drivers, namespaces, setting, stored] = await Promise.all([
    schemas(),
    listDrivers(signal),
    fresh ? where('create clusters') : [namespace],
    fresh && get('/v1/settings/kubernetes-version', { signal }).catch(() => ({})),
    !fresh && getTagged(url, { signal }),
  ]);
  if (signal.aborted) return;
  if (!namespaces.length) {
    fill(main, empty('key', 'You may create no clusters', 'Ask an admin for a RoleBinding to the editor role in a namespace.'));
    return;
  }
  let { tag } = stored;
  let base = fresh ? starter(namespaces, drivers) : editable(stored.object);
  const form = new Form(
    structuredClone(base),
    clusterLayout({ schema, drivers, namespaces, fresh, version: (setting || stored.object).status?.[fresh ? 'value' : 'version'] }),
  );
  const yaml = yamlEditor();
  const [modes, messages, content] = [h('div.segments', { role: 'group', 'aria-label': 'Edit as' }), h('div'), h('div')];
  let asYAML = false;
  const yamlEdited = () => asYAML && yaml.area.value !== toYAML(form.value);

  function show(mode) {
    asYAML = mode;
    if (asYAML) yaml.area.value = toYAML(form.value);
    fill(
      modes,
      [
        ['Form', false],
        ['YAML', true],
      ].map(([text, value]) =>
        button(
          text,
          guarded(async () => (await readYAML(), show(value), document.getElementById(`as-${text}`).focus())),
          { id: `as-${text}`, 'aria-pressed': value === asYAML },
        ),
      ),
    );
    fill(content, asYAML ? yaml.element : form.element);
    (asYAML ? yaml : form).blame();
  }

  // The server parses the YAML, so that it means the same here as in a file.
  async function readYAML() {
    form.check();
    if (!yamlEdited()) return;
    const { items } = await request('POST', path`/v1/namespaces/${form.value.metadata.namespace}/validate`, { yaml: yaml.area.value });
    if (items.length !== 1 || items[0].kind !== 'Cluster') throw new Error('This page accepts only one Cluster. For more resources, use `slipway apply -f`.');
    form.value = items[0];
  }

  async function conflict() {
    const latest = await getTagged(url, { signal });
    const theirs = editable(latest.object);
    const combineAndReview = guarded(async () => {
      await readYAML();
      const combined = await combine(schema, { base, mine: form.value, theirs });
      if (!combined) return conflict();
      [form.value, base, tag] = [combined, theirs, latest.tag];
      show(asYAML);
      return review();
    });
    fill(
      messages,
      notice(
        'warn',
        'Someone else has changed this cluster',
        h('p', 'Nothing was saved, and what you typed is still here. Since you opened this page:'),
        fieldList(differences(withMetadata(schema), base, theirs)),
        h('p', 'Combining keeps their changes and yours. Where you both changed the same thing, you choose. You see the plan first.'),
        h(
          'div.row',
          button('Combine and review', combineAndReview, { kind: 'primary', id: 'combine' }),
          button('Discard mine', () => (holdWhile(() => false), go(location.pathname))),
        ),
      ),
    );
    document.getElementById('combine').focus();
  }

  function guarded(work) {
    return async (event) => {
      event.preventDefault();
      if (save.ariaBusy === 'true') return;
      save.ariaBusy = true;
      fill(messages);
      try {
        await work();
      } catch (error) {
        if (error.reason === 'Conflict') await conflict().catch((failure) => fill(messages, problem(failure)));
        else if (!(asYAML ? yaml : form).blame(error)) fill(messages, problem(error));
        if (messages.firstChild) messages.scrollIntoView({ block: 'center' });
      }
      save.ariaBusy = false;
    };
  }

  async function review() {
    await readYAML();
    (asYAML ? yaml : form).blame();
    const { metadata } = form.value;
    if (!fresh) refuseBookkeeping(metadata);
    const body = asYAML ? { yaml: yaml.area.value } : { body: form.value };
    const saved = await (fresh
      ? withPlan({ title: `Plan for ${metadata.name}`, action: 'Create' }, 'POST', path`/v1/namespaces/${metadata.namespace}/clusters`, body)
      : withPlan({ title: `Plan for ${name}`, action: 'Apply' }, 'PUT', url, { ...body, tag }));
    if (!saved) return;
    localStorage.namespace = metadata.namespace;
    holdWhile(() => false);
    toast(fresh ? `${metadata.name} is saved.` : 'The change is saved.');
    go(clusterPage(saved));
  }

  const save = h('button.primary', { type: 'submit' }, 'Review the plan');
  const back = fresh ? '/' : clusterPage(stored.object);
  main.classList.add('narrow');
  fill(
    main,
    h('p.crumbs', h('a', { href: '/' }, 'Clusters'), !fresh && [' / ', h('a', { href: back }, name)]),
    heading(fresh ? 'New cluster' : `Edit ${name}`, '', modes),
    h(
      'form',
      { novalidate: true, onsubmit: guarded(review) },
      messages,
      content,
      h('footer.savebar', h('span.faint', 'Nothing changes until you have seen the plan.'), h('div.row', h('a.button', { href: back }, 'Cancel'), save)),
    ),
  );
  show(false);
  holdWhile(() => yamlEdited() || !same(base, form.value));
  main.querySelector(fresh ? 'input' : 'h1').focus();
}
