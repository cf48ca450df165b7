// The client for the REST API.
import { parseJSON, toJSON } from './json.js';

/** path is a template tag that escapes each interpolated value. */
export const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));
export const clusterPath = ({ metadata: m }) => path`/v1/namespaces/${m.namespace}/clusters/${m.name}`;
export const clusterPage = ({ metadata: m }) => path`/clusters/${m.namespace}/${m.name}`;

/** Events for the page frame: "unauthorized", "online" and "offline". */
export const news = new EventTarget();

export class Refusal extends Error {
  constructor({ status, reason, message, fields = [], plan }) {
    super(message);
    Object.assign(this, { status, reason, fields, plan });
  }
}

async function call(method, url, { body, yaml, query = {}, tag, signal } = {}) {
  const headers = { 'X-Requested-With': 'slipway' };
  if (localStorage.token) headers.Authorization = `Bearer ${localStorage.token}`;
  if (tag) headers['If-Match'] = tag;
  if (body || yaml !== undefined) headers['Content-Type'] = body ? 'application/json' : 'application/yaml';
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  let response;
  try {
    response = await fetch(search ? `${url}?${search}` : url, { method, headers, signal, body: body ? toJSON(body) : yaml });
  } catch (error) {
    throw signal?.aborted ? error : new Refusal({ status: 503, reason: 'ServiceUnavailable', message: 'The Slipway server is unreachable.' });
  }
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({}));
  if (response.status === 401 && url !== '/v1/session') news.dispatchEvent(new Event('unauthorized'));
  throw new Refusal(answer.error ?? { status: response.status, message: `The server responded with status ${response.status}.` });
}

export const request = async (...args) => parseJSON(await (await call(...args)).text());
export const get = (url, options) => request('GET', url, options);

/** getTagged returns a resource, and the ETag that an update of it must send. */
export async function getTagged(url, options) {
  const response = await call('GET', url, options);
  return { object: parseJSON(await response.text()), tag: response.headers.get('ETag') };
}

function remembered(load) {
  const known = new Map();
  return (...args) => {
    const key = args.join('/');
    if (!(known.get(key)?.until > Date.now())) {
      const value = load(...args);
      known.set(key, { value, until: Date.now() + 60_000 });
      value.catch(() => known.delete(key));
    }
    return known.get(key).value;
  };
}

export const schemas = remembered(async () => (await get('/v1/openapi.json')).components.schemas);
export const namespaces = remembered(async () => {
  const { items } = await get('/v1/namespaces');
  const own = items.filter((name) => !name.startsWith('kube-'));
  return own.length ? own : items;
});
export const rights = remembered(async (namespace, cluster) => new Set((await get(path`/v1/namespaces/${namespace}/rights`, { query: { cluster } })).items));

/** where returns the namespaces in which the caller has a permission. If there are many, it returns all, and the server rejects the request later. */
export async function where(right) {
  const all = await namespaces();
  if (all.length > 8) return all;
  const held = await Promise.all(all.map((name) => rights(name)));
  return all.filter((_, i) => held[i].has(right));
}

function pause(delay, signal) {
  return new Promise((resolve) => {
    const done = new AbortController();
    const wake = () => {
      clearTimeout(timer);
      done.abort();
      resolve();
    };
    const timer = setTimeout(wake, delay);
    document.addEventListener('visibilitychange', wake, { signal: done.signal });
    signal.addEventListener('abort', wake, { signal: done.signal });
  });
}

async function follow(query, signal, changed) {
  const reader = (await call('GET', '/v1/watch', { query, signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  const objects = new Map();
  let [rest, synced] = ['', false];
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split('\n');
    rest = lines.pop();
    const events = lines.filter((line) => line.startsWith('data: ')).map((line) => parseJSON(line.slice(6)));
    for (const { type, object } of events) {
      if (type === 'synced') synced = true;
      else if (type === 'put') objects.set(object.metadata.uid, object);
      else objects.delete(object.metadata.uid);
    }
    if (synced && events.length) changed(objects);
  }
}

/**
 * live calls changed with a map of the objects that a query selects, at the start and after each change, until signal is aborted.
 * It reconnects while the server is unavailable, and pauses while its tab is hidden. The promise is rejected if the server refuses the request.
 */
export async function live(query, signal, changed) {
  for (let failures = 0; !signal.aborted; await pause(Math.min(300 * 2 ** failures, 10_000), signal)) {
    if (document.hidden) {
      failures = 6;
      continue;
    }
    const hidden = new AbortController();
    document.addEventListener('visibilitychange', () => hidden.abort(), { signal: hidden.signal });
    try {
      await follow(query, AbortSignal.any([signal, hidden.signal]), (objects) => {
        failures = 0;
        news.dispatchEvent(new Event('online'));
        changed(objects);
      });
    } catch (error) {
      if (error.status < 500 && error.status !== 429) throw error;
      if (!signal.aborted && !hidden.signal.aborted && ++failures > 1) news.dispatchEvent(new Event('offline'));
    } finally {
      hidden.abort();
    }
  }
}
