// The page that lists the server's drivers.
import { live } from './api.js';
import { fill, h, patch } from './dom.js';
import { badge, byName, condition, count, empty, heading, prose, sentence } from './widgets.js';

function settings(title, schema) {
  const entries = Object.entries(schema?.properties ?? {});
  return (
    entries.length > 0 &&
    h(
      'details',
      h('summary', `${title}: ${count(entries.length, 'field')}`),
      h(
        'dl.terms',
        entries.map(([key, s]) => [
          h('dt', h('code', key), schema.required?.includes(key) && h('span.tag', 'required'), s.writeOnly && h('span.tag', 'secret')),
          h('dd', prose(s.description ?? String(s.type ?? ''))),
        ]),
      ),
    )
  );
}

function card(driver) {
  const [{ metadata, spec, status = {} }, ready] = [driver, condition(driver, 'Ready')];
  const { engine, machine } = status;
  const trouble = [ready, condition(driver, 'Updated')].find((c) => c.status === 'False')?.message;
  return h(
    'section.card',
    { 'data-key': metadata.uid },
    h(
      'header.split',
      h('h2', metadata.name),
      spec.active === false ? badge('Off', 'idle') : ready.status === 'True' ? badge('Ready') : badge('Not ready', 'warn'),
    ),
    h('div.under', [engine && 'Engine', machine && 'Machine driver', spec.builtin ? 'Built in' : `Plugin ${status.version ?? ''}`].filter(Boolean).join(' · ')),
    h('p', prose(status.description)),
    trouble && h('p.text-warn', prose(sentence(trouble))),
    settings(machine ? 'Engine' : 'Config', engine?.configSchema),
    settings('Pools', engine?.poolSchema),
    settings(engine ? 'Machines' : 'Config', machine?.configSchema),
  );
}

export async function driversView(main, signal) {
  const list = h('div', h('p.loading', 'Loading…'));
  fill(
    main,
    heading('Drivers', prose('An engine provisions Kubernetes, and a machine driver provisions its hosts. An admin adds plugins with `slipway driver`.')),
    list,
  );
  await live({ resources: 'drivers' }, signal, (all) =>
    patch(
      list,
      all.size
        ? h('div.cards', [...all.values()].sort(byName).map(card))
        : h('div.card', empty('cluster', 'No drivers yet', 'They appear once a Slipway server has started.')),
    ),
  );
}
