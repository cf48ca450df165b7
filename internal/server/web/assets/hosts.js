// The page for the user's own servers, which the ssh driver assigns to machines.
import { getTagged, live, path, request, schemas, where } from './api.js';
import { updater } from './combine.js';
import { credentialField, newCredential } from './credential.js';
import { fill, h, icon, patch, soon } from './dom.js';
import { ask } from './form.js';
import { editable } from './values.js';
import { badge, button, byName, count, dialog, empty, heading, labels, table, toast } from './widgets.js';

const shown = 200;
const hostPath = ({ metadata: m }) => path`/v1/namespaces/${m.namespace}/hosts/${m.name}`;

async function edit(namespaces, host) {
  const { Host: schema } = await schemas();
  const { spec } = schema.properties;
  const stored = host && (await getTagged(hostPath(host)));
  const value = host ? editable(stored.object) : { apiVersion: 'slipway.dev/v1', kind: 'Host', metadata: { namespace: namespaces[0] } };
  const first = ['address', 'port', 'user'];
  const drawn = [...first, 'credentialSecret', 'hostKey'];
  const rest = Object.keys(spec.properties).filter((key) => !drawn.includes(key));
  const hostKeyHelp =
    'The server’s public key or its SHA256 fingerprint, which `ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub` prints on the server. ' +
    'Slipway logs in only to a server whose key it knows.';
  const { form, body, check, failed } = ask(value, (form) => [
    form.field({ type: 'string' }, ['metadata', 'name'], { required: true, disabled: Boolean(host) }),
    form.choice(
      ['metadata', 'namespace'],
      { label: 'Namespace', disabled: Boolean(host) },
      namespaces.map((name) => [name, name]),
    ),
    first.map((key) => form.field(spec.properties[key], ['spec', key], { required: key === 'address' })),
    credentialField(form, ['spec', 'credentialSecret'], 'slipway.dev/ssh', { label: 'SSH key', required: true }),
    form.field(spec.properties.hostKey, ['spec', 'hostKey'], { wide: true, help: hostKeyHelp }),
    form.field({ type: 'object', additionalProperties: { type: 'string' }, description: 'Pools select their hosts by these labels.' }, ['metadata', 'labels']),
    form.fold(['spec'], { label: 'More options', under: rest.map((key) => ['spec', key]) }, () => form.fields(spec, ['spec'], drawn)),
  ]);
  const create = () => request('POST', path`/v1/namespaces/${value.metadata.namespace}/hosts`, { body: value });
  const submit = host ? updater({ title: `Changes to ${host.metadata.name}`, url: hostPath(host), schema, stored, form }) : create;
  if (await dialog({ title: host ? `Edit ${host.metadata.name}` : 'Add a host', action: host ? 'Review' : 'Add', wide: true, body, check, failed, submit }))
    toast('The host is saved.');
}

function remove(host) {
  const machine = host.metadata.labels?.['slipway.dev/machine'];
  dialog({
    title: `Remove ${host.metadata.name}`,
    action: 'Remove',
    danger: true,
    body: h(
      'p',
      machine ? `It is in use as ${machine}, and stays until that machine is deleted.` : 'The Host is removed from Slipway. Nothing on the server is changed.',
    ),
    submit: () => request('DELETE', hostPath(host), { query: { uid: host.metadata.uid } }),
  });
}

function use({ metadata: { labels = {}, namespace, deletionTimestamp } }) {
  const [machine, cluster] = [labels['slipway.dev/machine'], labels['slipway.dev/cluster']];
  return [
    deletionTimestamp ? badge('Leaving', 'busy') : machine ? badge('In use', 'good') : badge('Free', 'idle'),
    machine && h('div.under', cluster ? h('a', { href: path`/clusters/${namespace}/${cluster}` }, machine) : machine),
  ];
}

export async function hostsView(main, signal) {
  const writable = await where('create hosts');
  const open = (...args) => edit(...args).catch((error) => toast(error.message));
  const add = () => writable.length > 0 && button('Add a host', () => open(writable), { kind: 'primary', image: 'plus' });
  let hosts = new Map();
  const list = h('div.card.flush', h('p.loading', 'Loading…'));
  const search = h('input', { type: 'search', placeholder: 'Search by name, address or label', 'aria-label': 'Search hosts', oninput: () => render() });
  const bar = h('div.search', { hidden: true }, icon('search'), search);

  function render() {
    const terms = search.value.toLowerCase().split(/\s+/);
    const words = ({ metadata: m, spec }) =>
      [m.namespace, m.name, spec.address, spec.zone, ...Object.entries(m.labels ?? {}).map((pair) => pair.join('='))].join(' ').toLowerCase();
    const found = [...hosts.values()].filter((host) => terms.every((term) => words(host).includes(term))).sort(byName);
    bar.hidden = !hosts.size;
    if (!hosts.size)
      return patch(list, empty('host', 'No hosts yet', 'Add servers that Slipway can reach by SSH, and build clusters on them with the `ssh` driver.', add()));
    if (!found.length) return patch(list, empty('search', 'No host matches', 'Try fewer words.'));
    patch(
      list,
      table(
        [
          ['Name', (host) => [h('b', host.metadata.name), h('div.under', h('span', host.metadata.namespace), labels(host.metadata.labels))], 'lead'],
          ['Address', ({ spec }) => h('span.mono', `${spec.user}@${spec.address}${spec.port === 22 ? '' : `:${spec.port}`}`)],
          ['Zone', ({ spec }) => spec.zone ?? h('span.faint', '–')],
          ['State', use],
          [
            h('span.unseen', 'Actions'),
            (host) =>
              writable.includes(host.metadata.namespace) &&
              h(
                'div.row',
                button('Edit', () => open([host.metadata.namespace], host), { kind: 'small' }),
                button('Remove…', () => remove(host), { kind: 'small' }),
              ),
            'end',
          ],
        ],
        found.slice(0, shown),
        (host) => host.metadata.uid,
      ),
      found.length > shown && h('p.pager.faint', `The first ${shown} of ${count(found.length, 'host')}. Search to find the others.`),
    );
  }

  fill(
    main,
    heading(
      'Hosts',
      'Your own servers, for the ssh driver.',
      writable.length > 0 && button('Add an SSH key', () => newCredential(writable, 'slipway.dev/ssh'), { image: 'key' }),
      add(),
    ),
    bar,
    list,
  );
  const later = soon(render, signal);
  await live({ resources: 'hosts' }, signal, (all) => ((hosts = all), later()));
}
