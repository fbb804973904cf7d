'use strict';
// All that comes from the store goes into the page as text nodes, never as markup.

const longHoldMs = 60_000, silenceMs = 6000, laggingMs = 3000;
const $ = id => document.getElementById(id);
const count = n => n.toLocaleString('en-US');
const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;
let latest = 0, timer;

// The fragment has the page's state: lock=key or once=key, or the list's q, show and page. A key follows its
// length, so that a link which was cut short names no other lock. The first release's links are a key alone.
const linkTo = r => `${r.once ? 'once' : 'lock'}=${r.key.length}.${r.key}`;

function route() {
  const fragment = location.hash.slice(1), params = Object.fromEntries(new URLSearchParams(fragment));
  if (fragment && !fragment.includes('=')) return {key: fragment};
  const [length, key] = (params.lock ?? params.once)?.split('.') ?? [];
  if (length !== undefined) return {key: key?.length === Number(length) ? key : '!', once: params.once ? '1' : ''};
  return {q: params.q ?? '', show: params.show ?? '', page: params.page ?? ''};
}

function element(tag, properties, ...children) {
  const e = Object.assign(document.createElement(tag), properties);
  e.append(...children);
  return e;
}

function duration(ms) {
  if (ms < 0) return '';
  if (ms < 1000) return `${ms} ms`;
  const s = Math.floor(ms / 1000), m = Math.floor(s / 60), h = Math.floor(m / 60);
  if (h >= 24) return `${Math.floor(h / 24)} d ${h % 24} h`;
  return h ? `${h} h ${m % 60} min` : m ? `${m} min ${s % 60} s` : `${s} s`;
}

function cell(label, content, className = '') {
  const td = element('td', {className}, ...(content === '' ? [] : [content]));
  if (label) td.dataset.label = label;
  return td;
}

function claimCells(c) {
  return [cell('Age', duration(c.ageMs)), cell('Mode', c.mode), cell('Token', c.token === '0' ? '' : c.token)];
}

// fill changes only the cells that differ, so that focus, a selection and a click survive.
function fill(body, rows) {
  rows.forEach((row, i) => {
    const old = body.children[i];
    if (!old) return body.append(row);
    if (old.id !== row.id) return old.replaceWith(row);
    old.className = row.className;
    [...row.children].forEach((td, j) => td.isEqualNode(old.children[j]) || old.children[j].replaceWith(td));
  });
  while (body.children.length > rows.length) body.lastChild.remove();
}

const ageClass = c => c.holds && c.ageMs > longHoldMs ? 'long' : '';

function showTrouble(message) {
  $('trouble').hidden = !message;
  $('trouble').textContent = message;
  document.body.classList.toggle('outdated', Boolean(message));
}

function showHealth(h) {
  const state = !h.known ? 'checking' : h.refused ? 'refused' : h.error ? 'down' : `${h.latencyMs.toFixed(1)} ms`;
  $('health').textContent = `${h.backend} · ${state}`;
  $('health').className = 'pill ' + (!h.known ? '' : h.error ? 'bad' : 'good');
  $('store').textContent = `${h.address} namespace "${h.namespace}"`;
  $('access').textContent = h.canUnlock ? '' : 'read-only';
  const cause = h.refused ? 'The store refuses the console' : 'The store is down';
  showTrouble(h.error ? `${cause}, so what is shown may be out of date. ${h.error}` : '');
}

function showChart(samples) {
  const last = samples.at(-1), span = Math.max(last.at - samples[0].at, 1);
  const peak = Math.max(...samples.map(s => Math.max(s.held, s.waiting)));
  for (const series of ['held', 'waiting']) {
    const point = s => `${600 * (s.at - samples[0].at) / span},${58 - 54 * s[series] / Math.max(peak, 1)}`;
    $(`${series}-line`).setAttribute('d', samples.map((s, i) => i && !s.afterGap ? `L${point(s)}` : `M${point(s)}h0`).join(' '));
    $(series).textContent = count(last[series]);
  }
  $('held-unit').textContent = last.held === 1 ? 'lock' : 'locks';
  $('span').textContent = span < 1000 ? 'now' : `last ${duration(span)}`;
  $('peak').textContent = `peak ${count(peak)}`;
}

const onceTag = once => once ? [element('span', {className: 'tag'}, 'Once'), ' '] : [];
const nameCell = (label, ...content) => cell(label, element('div', {className: 'name'}, ...content), 'text');

function lockRow(r) {
  const link = linkTo(r);
  return element('tr', {id: `lock-${link}`, className: ageClass(r.holder)},
    nameCell('Lock', ...onceTag(r.once), element('a', {href: `#${link}`, title: r.name}, r.name)),
    nameCell('Holder', r.holder.owner + (r.holders > 1 ? ` and ${count(r.holders - 1)} more` : '')),
    ...claimCells(r.holder), cell('Waiters', count(r.waiters)));
}

function emptyListText(v, {q, show}) {
  if (v.staleMs < 0) return v.health.error ? 'The list cannot be read.' : 'Reading the list…';
  if (q) return show === 'finished' ? 'No record matches.' : 'No lock matches. Calls of Once that are done are under "Once: finished".';
  const nothing = {waiters: 'Nobody waits', once: 'No Once is running', finished: 'Once has no records'}[show] ?? 'Nothing is locked';
  return `${nothing} in the namespace "${v.health.namespace}".`;
}

function showList(v, where) {
  const finished = where.show === 'finished', age = v.staleMs > laggingMs ? `read ${duration(v.staleMs)} ago` : '';
  $('summary').hidden = $('locks-table').hidden = finished;
  $('records-table').hidden = !finished;
  if (v.samples) showChart(v.samples);
  fill($('locks'), (v.rows ?? []).map(lockRow));
  fill($('records'), (v.records ?? []).map(r => element('tr', {},
    nameCell('Key', element('span', {title: r.name}, r.name)), cell('Size', counted(r.size, 'byte')), cell('Expires in', duration(r.leftMs)))));
  $('no-locks').hidden = v.matches > 0;
  $('no-locks').textContent = emptyListText(v, where) + (age && ` The list was ${age}.`);
  $('place').textContent = !v.matches ? ''
    : [counted(v.matches, finished ? 'record' : 'lock'), `page ${count(v.page)} of ${count(v.pages)}`, age].filter(Boolean).join(' · ');
  for (const [button, page] of [['previous', v.page - 1], ['next', v.page + 1]]) {
    $(button).disabled = page < 1 || page > v.pages;
    $(button).onclick = () => showListAt({...where, page}, 'pushState');
  }
}

function showLock(v, where) {
  $('name').replaceChildren(...onceTag(where.once), v.damaged ? 'Unknown lock' : v.name);
  $('no-claims').hidden = Boolean(v.claims || v.health.error);
  $('no-claims').textContent = v.damaged ? `This link may be damaged. It names ${v.name}, which nobody holds or waits for.`
    : v.related ? 'Nobody holds this lock, but see below.' : 'Nobody holds or waits for this lock.';
  if (v.health.error) return;
  let waiter = 0;
  fill($('claims'), (v.claims ?? []).map(c => element('tr', {id: `claim-${c.id}`, className: ageClass(c)},
    cell('Place', c.holds ? 'holder' : `waiter ${++waiter}`), cell('Owner', c.owner, 'text'), ...claimCells(c), cell('Claim', c.shownId, 'text'),
    cell('TTL', c.ttlMs ? duration(c.ttlMs) : ''), cell('Value', c.value ? element('div', {}, c.value) : '', 'text value'),
    cell('', c.holds && v.health.canUnlock
      ? element('button', {className: 'danger', onclick: () => confirmRelease(where, v.name, c)}, 'Force release…') : ''))));
  $('related').hidden = !v.related;
  $('related-title').textContent = where.once ? 'The holder also needs this lock, so if the job is stuck, look there too'
    : 'Running and waiting in Once, before they take this lock';
  fill($('related-locks'), (v.related ?? []).map(lockRow));
}

// The page's own URL may have credentials in it, which fetch refuses.
const call = (params, options) => fetch(`${location.origin}${location.pathname}?${new URLSearchParams(params)}`, options);

function confirmRelease(where, name, claim) {
  $('confirm-owner').textContent = claim.owner;
  $('confirm-name').textContent = name;
  $('confirm-ttl').textContent = claim.ttlMs ? ` of ${duration(claim.ttlMs)}` : '';
  $('force').onclick = async () => {
    $('confirm').close();
    const response = await call({view: 'unlock', ...where, claim: claim.id},
      {method: 'POST', headers: {'X-Anylock': '1'}, signal: AbortSignal.timeout(5 * silenceMs)}).catch(() => null);
    $('outcome').textContent = !response ? 'The console did not answer. The claim may or may not have been released.'
      : response.ok ? `Released the claim of ${claim.owner}.` : await response.text();
    $('outcome').className = response?.ok ? 'good' : 'bad';
    $('outcome').hidden = false;
    refresh();
  };
  $('confirm').showModal();
}

async function refresh() {
  clearTimeout(timer);
  const request = ++latest, where = route();
  try {
    const view = where.key ? 'lock' : where.show === 'finished' ? 'finished' : 'locks';
    const response = await call({view, ...where}, {signal: AbortSignal.timeout(silenceMs)});
    const v = response.ok ? await response.json() : await response.text();
    if (request !== latest) return;
    if (response.status === 400) return showTrouble(v);
    if (!response.ok) throw new Error(v);
    showHealth(v.health);
    where.key ? showLock(v, where) : showList(v, where);
  } catch (e) {
    if (request !== latest) return;
    $('health').textContent = 'no answer';
    $('health').className = 'pill bad';
    showTrouble(`The console's server gave no data, so what is shown may be out of date. ${e.name === 'TimeoutError' ? '' : e.message}`);
  }
  if (!document.hidden) timer = setTimeout(refresh, 1000);
}

function arrive() {
  const where = route();
  $('confirm').close();
  $('list').hidden = Boolean(where.key);
  $('lock').hidden = !where.key;
  $('outcome').hidden = $('related').hidden = $('no-claims').hidden = true;
  $('name').textContent = '';
  $('claims').replaceChildren();
  if (!where.key) {
    if ($('search').value !== where.q) $('search').value = where.q;
    $('show').value = where.show;
    $('back').href = location.hash || '#';
  }
  refresh();
}

function showListAt(where, method) {
  history[method](null, '', '#' + new URLSearchParams(Object.entries(where).filter(([, value]) => value)));
  arrive();
}

const filters = () => ({q: $('search').value, show: $('show').value});
$('search').oninput = () => showListAt(filters(), 'replaceState');
$('show').onchange = () => showListAt(filters(), 'pushState');
$('cancel').onclick = () => $('confirm').close();
document.onvisibilitychange = refresh;
window.onhashchange = arrive;
window.onpagehide = () => $('confirm').close();
arrive();
