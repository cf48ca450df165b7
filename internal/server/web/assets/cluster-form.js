// The Cluster form. A driver's fields come from the driver's schema, and the rest from the Cluster's.
import { credentialField } from './credential.js';
import { h } from './dom.js';

const section = (title, help, ...content) => h('section.card', h('h2', title), help && h('p.faint', help), h('div.grid', content));
const offering = (drivers, role) => drivers.filter((driver) => driver.status?.[role] && driver.spec.active !== false);
const described = (drivers, role, name) => drivers.find((driver) => driver.metadata.name === name)?.status?.[role];

/** firstMachine returns the default machine driver for a new cluster. It never chooses a simulated one. */
export function firstMachine(drivers) {
  const names = offering(drivers, 'machine').map((driver) => driver.metadata.name);
  const driver = ['sandbox', 'docker', 'ssh'].find((name) => names.includes(name));
  return driver ? { driver } : {};
}

function config(form, schema, at) {
  const fields = schema?.properties ? form.fields(schema, at) : (schema || form.get(at)) && form.field({}, at, { label: 'Config' });
  return [fields, h('div.wide', form.faults(at))];
}

/** The values that a machine or an engine had for each driver. They are restored if that driver is chosen again. */
const setAside = new WeakMap();

/** driverFields renders the driver selection, followed by the selected driver's fields. */
function driverFields(form, drivers, role, at, { changed, disabled, label }) {
  const name = form.get([...at, 'driver']);
  const about = described(drivers, role, name);
  const help = drivers.find((driver) => driver.metadata.name === name)?.status?.description;
  const choose = () => {
    const holder = form.get(at) ?? {};
    const aside = setAside.get(holder) ?? new Map();
    setAside.set(holder, aside.set(name, { ...holder }));
    for (const key of ['config', 'credentialSecret']) form.set([...at, key], aside.get(holder.driver)?.[key]);
    changed?.();
    form.draw();
  };
  const secret =
    about?.needsCredential || form.get([...at, 'credentialSecret']) || Object.values(about?.configSchema?.properties ?? {}).some((s) => s.writeOnly);
  return [
    drivers.length
      ? form.choice(
          [...at, 'driver'],
          { label, help, disabled },
          offering(drivers, role).map(({ metadata }) => [metadata.name, metadata.name]),
          choose,
        )
      : form.field({ type: 'string' }, [...at, 'driver'], { label, disabled }),
    secret &&
      credentialField(form, [...at, 'credentialSecret'], about?.credentialType ?? 'slipway.dev/credential', {
        schema: about?.configSchema,
        required: about?.needsCredential,
      }),
    config(form, about ? about.configSchema : !drivers.length && {}, [...at, 'config']),
  ];
}

function group(form, schema, at, machine) {
  const drawn = ['name', 'replicas', 'machine'];
  const rest = Object.keys(schema.properties).filter((key) => !drawn.includes(key));
  const bootstrap = [...at, 'machine', 'bootstrap'];
  return [
    schema.properties.name && form.field({ type: 'string' }, [...at, 'name'], { required: true }),
    form.field(schema.properties.replicas, [...at, 'replicas'], { label: 'Machines' }),
    machine([...at, 'machine']),
    form.fold(at, { label: 'More options', under: [bootstrap, ...rest.map((key) => [...at, key])] }, () => [
      form.fields(schema, at, drawn),
      form.field(schema.properties.machine.properties.bootstrap, bootstrap),
    ]),
  ];
}

export function clusterLayout({ schema, drivers, namespaces, fresh, version }) {
  const spec = schema.properties.spec;
  return (form) => {
    const engineName = () => form.get(['spec', 'engine', 'driver']) ?? 'native';
    const engine = () => described(drivers, 'engine', engineName()) ?? { machines: 'optional' };
    const machine = (at) => driverFields(form, drivers, 'machine', at, { label: 'Machine driver' });
    // An engine with a schema for pools manages them itself.
    const poolMachine = (at) => (engine().poolSchema ? config(form, engine().poolSchema, [...at, 'config']) : machine(at));
    const newPool = (pools) => ({
      name: ['workers', ...pools.map((_, i) => `pool-${i + 2}`)].find((name) => !pools.some((pool) => pool.name === name)),
      replicas: 2,
      machine: engine().poolSchema
        ? { driver: engineName() }
        : structuredClone(pools.at(-1)?.machine ?? { driver: form.get(['spec', 'controlPlane', 'machine', 'driver']) }),
    });
    const newPlane = () => form.set(['spec', 'controlPlane'], { replicas: 1, machine: firstMachine(drivers) });
    const changed = () => {
      for (const key of ['controlPlane', 'etcd', 'pools']) form.set(['spec', key], undefined);
      if (engine().machines === 'required') newPlane();
      if (engine().machines === 'required' || engine().poolSchema) form.set(['spec', 'pools'], [newPool([])]);
    };
    const drawn = ['version', 'engine', 'controlPlane', 'pools'];
    const rest = Object.keys(spec.properties).filter((key) => !drawn.includes(key));
    return [
      section(
        'Basics',
        '',
        form.field({ type: 'string' }, ['metadata', 'name'], { required: true, disabled: !fresh, help: fresh && 'Lower-case letters, digits and dashes.' }),
        form.choice(
          ['metadata', 'namespace'],
          { label: 'Namespace', disabled: !fresh, help: fresh && 'Permissions in this namespace apply to this cluster.' },
          namespaces.map((name) => [name, name]),
        ),
        !engine().adopts &&
          form.field({ type: 'string' }, ['spec', 'version'], {
            label: 'Kubernetes version',
            placeholder: version,
            help: fresh ? 'Leave it empty for the server’s default.' : 'Leave it empty to keep the current version.',
          }),
        driverFields(form, drivers, 'engine', ['spec', 'engine'], { label: 'Engine', disabled: !fresh, changed }),
        form.field({ type: 'object', additionalProperties: { type: 'string' } }, ['metadata', 'labels']),
      ),
      engine().machines &&
        section(
          'Control plane',
          'The machines that run the API server and etcd.',
          form.get(['spec', 'controlPlane'])
            ? group(form, spec.properties.controlPlane, ['spec', 'controlPlane'], machine)
            : h('div.wide', h('button', { type: 'button', onclick: () => (newPlane(), form.draw()) }, 'Add a control plane')),
          h('div.wide', form.faults(['spec', 'controlPlane'])),
        ),
      (engine().machines || engine().poolSchema) &&
        section(
          'Worker pools',
          'Groups of identical machines that run your pods.',
          form.list(['spec', 'pools'], 'Add a pool', newPool, (at) => group(form, spec.properties.pools.items, at, poolMachine)),
        ),
      h(
        'section.card.slim',
        form.fold(['spec'], { label: 'Network, snapshots, add-ons and everything else', under: rest.map((key) => ['spec', key]) }, () =>
          form.fields(spec, ['spec'], drawn),
        ),
      ),
    ];
  };
}
