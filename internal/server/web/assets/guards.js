// The guards that hold for a cluster: those of its spec, and those of the applied spec while their removal waits.

const applied = (cluster) => cluster.status?.appliedGuards ?? {};

export const needsApproval = (cluster) => [cluster.spec, applied(cluster)].some(({ approval }) => approval === 'Manual');

export const isProtected = (cluster) => Boolean(cluster.spec.deletionProtection || applied(cluster).deletionProtection);

/** outlivesDeletion is true of a cluster that runs on when its resource is deleted. It follows Cluster.EffectiveDeletionPolicy. */
export function outlivesDeletion(cluster) {
  const { deletionPolicy, engine } = cluster.spec;
  const marked = cluster.metadata.annotations?.['slipway.dev/adopted'] === 'true';
  const adopted = marked ? deletionPolicy !== 'Delete' : engine?.config?.adopt === true;
  return adopted || [deletionPolicy, applied(cluster).deletionPolicy].includes('Orphan') || ['imported', 'local'].includes(engine?.driver);
}
