// What can be done to a cluster from its page.
import { clusterPath, path, request } from './api.js';
import { h } from './dom.js';
import { ask } from './form.js';
import { actionList, withPlan } from './plan.js';
import { confirmByName, dialog, notice, toast } from './widgets.js';

const done = (text) => (result) => result && toast(text);

export function scale(cluster, pool, replicas) {
  const value = { pool, replicas };
  const help = ['control-plane', 'etcd'].includes(pool) ? 'An odd number, so that etcd has a clear majority.' : 'Machines that go are drained first.';
  const { body, failed } = ask(value, (form) => form.field({ type: 'integer' }, ['replicas'], { label: 'Machines', help, wide: true }));
  const submit = async () => (await withPlan({ title: `Plan for scaling ${pool}`, action: 'Scale' }, 'POST', `${clusterPath(cluster)}/scale`, { body: value })) ?? false;
  dialog({ title: `Scale ${pool}`, action: 'Review the plan', body, failed, submit }).then(done(`${pool} is being scaled.`));
}

export function upgrade(cluster) {
  const [value, now] = [{}, cluster.status?.version];
  const { body, failed } = ask(value, (form) => [
    form.field({ type: 'string' }, ['version'], { label: 'To version', wide: true, help: `${now ? `It runs ${now}. ` : ''}Slipway goes through each minor version on the way.` }),
    form.choice(['force'], { label: 'If APIs that it removes have been used', wide: true }, [[undefined, 'Stop, and say which'], [true, 'Go on all the same']]),
  ]);
  const submit = async () => (await withPlan({ title: `Plan for ${value.version}`, action: 'Upgrade' }, 'POST', `${clusterPath(cluster)}/upgrade`, { body: value })) ?? false;
  dialog({ title: `Upgrade ${cluster.metadata.name}`, action: 'Review the plan', body, failed, submit }).then(done('The upgrade is under way.'));
}

export function approve(cluster) {
  const { hash, actions } = cluster.status.plan;
  const submit = () => request('POST', `${clusterPath(cluster)}/approve`, { body: { hash } });
  dialog({ title: 'Approve this plan', action: 'Approve', danger: true, wide: true, body: actionList(actions), submit }).then(done('The plan is approved.'));
}

export const retry = (cluster) => request('POST', `${clusterPath(cluster)}/retry`).then(done('It is tried again.'), (error) => toast(error.message));

export function kubeconfig(cluster) {
  const issues = cluster.status?.driver === 'native';
  const value = issues ? { ttl: '8h' } : {};
  const { body, failed } = ask(value, (form) => [
    h('p.wide', 'Whoever has this file may do everything in the cluster.'),
    issues && form.choice(['ttl'], { label: 'It works for', wide: true }, [['1h', '1 hour'], ['8h', '8 hours'], ['168h', '7 days'], [undefined, 'As long as the admin’s certificate']]),
  ]);
  const submit = async () => {
    const answer = await request('POST', `${clusterPath(cluster)}/kubeconfig`, { body: value });
    const href = URL.createObjectURL(new Blob([answer.kubeconfig], { type: 'application/octet-stream' }));
    h('a', { href, download: `${cluster.metadata.name}.kubeconfig` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  dialog({ title: 'Download a kubeconfig', action: 'Download', body, failed, submit });
}

export function takeSnapshot(cluster) {
  const value = {};
  const { body, failed } = ask(value, (form) => form.field({ type: 'string' }, ['name'], { wide: true, help: 'If left empty, the cluster’s name and the time.' }));
  const submit = () => request('POST', `${clusterPath(cluster)}/snapshots`, { body: value });
  dialog({ title: 'Take a snapshot', action: 'Take it', body, failed, submit }).then(done('The snapshot is being taken.'));
}

const snapshotPath = (cluster, snapshot) => clusterPath(cluster) + path`/snapshots/${snapshot.metadata.name}`;

export function restore(cluster, snapshot) {
  const taken = new Date(snapshot.status.takenAt).toLocaleString();
  confirmByName({
    title: `Restore ${snapshot.metadata.name}`, action: 'Restore', name: cluster.metadata.name,
    body: notice('warn', '', h('p', `All that was written to the cluster since ${taken} is lost, and its API is away meanwhile.`)),
    submit: () => request('POST', `${snapshotPath(cluster, snapshot)}/restore`),
  }).then(done('The restore is under way.'));
}

export function deleteSnapshot(cluster, snapshot) {
  dialog({
    title: `Delete ${snapshot.metadata.name}`, action: 'Delete', danger: true, body: h('p', 'Every copy of it is deleted, on its machine and in S3.'),
    submit: () => request('DELETE', snapshotPath(cluster, snapshot)),
  }).then(done('The snapshot is being deleted.'));
}

export function deleteMachine({ metadata: { namespace, name, uid } }) {
  confirmByName({
    title: 'Delete this machine', action: 'Delete', name, body: h('p', 'It is drained and removed. If it belongs to a pool or a control plane, another takes its place.'),
    submit: () => request('DELETE', path`/v1/namespaces/${namespace}/machines/${name}`, { query: { uid } }),
  }).then(done(`${name} is being deleted.`));
}

export function deleteCluster(cluster) {
  const { name, uid } = cluster.metadata;
  const kept = cluster.spec.deletionPolicy === 'Orphan' || ['imported', 'local'].includes(cluster.spec.engine?.driver);
  confirmByName({
    title: `Delete ${name}`, action: 'Delete the cluster', name,
    body: notice('warn', '', h('p', kept ? 'Slipway lets go of this cluster, which runs on.' : 'The cluster, its machines and all data on them are destroyed. This cannot be undone.')),
    submit: () => request('DELETE', clusterPath(cluster), { query: { uid } }),
  }).then(done(`${name} is being deleted.`));
}
