// The guards in effect for a cluster: those of its spec, and those of the applied spec while their removal is pending.

const applied = (cluster) => cluster.status?.appliedGuards ?? {};

export const needsApproval = (cluster) => [cluster.spec, applied(cluster)].some(({ approval }) => approval === 'Manual');

export const isProtected = (cluster) => Boolean(cluster.spec.deletionProtection || applied(cluster).deletionProtection);

/** outlivesDeletion reports whether a cluster keeps running when its resource is deleted. It mirrors Cluster.EffectiveDeletionPolicy. */
export function outlivesDeletion(cluster) {
  const { deletionPolicy, engine } = cluster.spec;
  const marked = cluster.metadata.annotations?.['slipway.dev/adopted'] === 'true';
  const adopted = marked ? deletionPolicy !== 'Delete' : engine?.config?.adopt === true;
  return adopted || [deletionPolicy, applied(cluster).deletionPolicy].includes('Orphan') || ['imported', 'local'].includes(engine?.driver);
}
