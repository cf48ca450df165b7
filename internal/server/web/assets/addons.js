// The tab that lists a cluster's add-ons. It shows the same rows as `slipway get addons`.
import { h } from './dom.js';
import { badge, empty, prose, sentence, table } from './widgets.js';

/** addonsOf returns the add-ons of the spec in its order, and then those that only the status still has, which are being removed. */
function addonsOf({ spec, status }) {
  const wanted = new Map(spec.addons?.map((addon) => [addon.name, addon]));
  const reported = new Map(status?.addons?.map((addon) => [addon.name, addon]));
  return [...new Set([...wanted.keys(), ...reported.keys()])].map((name) => ({
    name,
    spec: wanted.get(name),
    status: reported.get(name) ?? { state: 'Progressing', message: 'no status has been reported yet' },
  }));
}

function sourceOf(spec) {
  if (!spec) return 'Removed from the spec';
  const { chart, secret } = spec;
  if (!chart) return secret ? `Manifest in Secret ${secret}` : 'Manifest';
  if (chart.secret) return `Chart in Secret ${chart.secret}`;
  return chart.url ?? `${chart.repository.replace(/\/$/, '')}/${chart.name}`;
}

/** addonSummary says how many add-ons are ready, if the cluster has any. */
export function addonSummary(cluster) {
  const addons = addonsOf(cluster);
  return addons.length > 0 && `${addons.filter(({ status }) => status.state === 'Ready').length} of ${addons.length} ready`;
}

export function addonsTab({ cluster }) {
  const addons = addonsOf(cluster);
  if (!addons.length) {
    return h('div.card', empty('cluster', 'No add-ons', 'List manifests and Helm charts in `spec.addons`, and Slipway keeps them applied in the cluster.'));
  }
  return h(
    'div.card.flush.addons',
    table(
      [
        ['Name and source', ({ name, spec }) => [h('b', name), h('div.under', sourceOf(spec))], 'lead'],
        ['State', ({ status }) => badge(status.state)],
        ['Version', ({ status }) => status.version],
        ['Revision', ({ status }) => status.revision],
        ['Depends on', ({ spec }) => spec?.dependsOn?.join(', '), 'wraps'],
        ['Message', ({ status }) => prose(sentence(status.message)), 'lead'],
      ],
      addons,
      ({ name }) => name,
    ),
  );
}
